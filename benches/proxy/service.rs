//! Starting picket, for each way through it.

use std::any::Any;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};

use crate::cases::Way;
use crate::proxies::Running;
use crate::rig::{
    Core, ORIGIN, ORIGIN_TLS, PROXY, Process, Rig, address, call, on, output, wait_for,
    wait_for_port,
};

/// One picket config in a folder of its own, so that no run inherits another's leases.
pub struct Service {
    folder: tempfile::TempDir,
    config: Value,
}

/// Member 0 is the one under test.
pub fn port(member: u16, name: &str) -> u16 {
    let offset = ["inbound", "outbound", "api", "admin"]
        .iter()
        .position(|it| *it == name)
        .expect("a listen key");
    17_410 + 10 * member + offset as u16
}

impl Service {
    pub fn new(rig: &Rig, way: Way) -> Result<Self> {
        let origin = format!("http://{}", address(ORIGIN));
        let mut config = json!({
            "service": "bench",
            "leases": { "main": {} },
            "resources": { "origin": { "url": origin, "lease": "main", "fence": "gate" } },
        });
        let resource = &mut config["resources"]["origin"];
        if matches!(way, Way::ListenPort | Way::ListenPortToTls | Way::WithContext) {
            resource["listen"] = address(PROXY).to_string().into();
        }
        if way == Way::ListenPortToTls {
            resource["url"] = format!("https://{}", address(ORIGIN_TLS)).into();
            resource["tls"] = json!({ "ca_file": rig.path("cert.pem") });
        }
        if !matches!(
            way,
            Way::ListenPort | Way::ListenPortToTls | Way::HttpProxy | Way::Intercepted
        ) {
            (resource["route"], resource["key"]) =
                ("/accounts/{account}".into(), "path.account".into());
            config["leases"]["main"] =
                json!({ "shards": 64, "budget": { "operation": "1h", "effects": 1_000_000_000 } });
            config["app"] = json!({ "url": origin });
            let key = if way == Way::AdmissionByBody { "body.account" } else { "path.account" };
            config["operations"]["put"] = json!({ "input": { "route": "PUT /accounts/{account}" }, "owner": { "lease": "main", "key": key } });
        }
        if way == Way::AdmissionWithJwt {
            config["tenants"]["jwt"] = json!({ "keys_file": rig.path("public.pem"), "issuer": "bench", "audience": "bench" });
        }
        let folder = tempfile::TempDir::new()?;
        std::fs::write(folder.path().join("picket.yaml"), config.to_string())?;
        Ok(Self { folder, config })
    }

    /// `PICKET_BINARY` names another build to measure.
    pub fn command(&self, member: u16, core: Core) -> Command {
        let binary = std::env::var_os("PICKET_BINARY")
            .map_or(PathBuf::from(env!("CARGO_BIN_EXE_picket")), PathBuf::from);
        let mut command = on(core, binary);
        command
            .current_dir(self.folder.path())
            .env("PICKET_MEMBER", format!("m{member}"))
            .env("PICKET_LOG_LEVEL", "error");
        for name in ["inbound", "outbound", "api", "admin"] {
            command.env(
                format!("PICKET_LISTEN__{}", name.to_uppercase()),
                address(port(member, name)).to_string(),
            );
        }
        command.stdout(Stdio::null());
        command
    }

    /// Runs a sidecar and waits until it holds everything. `moved` is its port that the load goes to.
    pub fn lead(&self, member: u16, core: Core, moved: Option<&str>) -> Result<Process> {
        let process = self.run(member, core, moved)?;
        let shards = self.config["leases"]["main"]["shards"].as_u64().unwrap_or(1) as usize;
        wait_for("the leases", || (held(member) == shards).then_some(()))?;
        Ok(process)
    }

    pub fn run(&self, member: u16, core: Core, moved: Option<&str>) -> Result<Process> {
        let moved =
            moved.map(|name| (format!("PICKET_LISTEN__{name}"), address(PROXY).to_string()));
        let process = Process(self.command(member, core).arg("run").envs(moved).spawn()?);
        wait_for_port(port(member, "admin"))?;
        Ok(process)
    }
}

pub fn held(member: u16) -> usize {
    let status = call(port(member, "admin"), "GET /status", "");
    status
        .ok()
        .and_then(|(status, _)| Some(status["leases"]["main"]["held"].as_array()?.len()))
        .unwrap_or(0)
}

/// The one key of the cases in which a request must match a context or a fence.
pub const FIXED_KEY: &str = "account-1";

pub fn start(rig: &Rig, way: Way) -> Result<Running> {
    let service = Service::new(rig, way)?;
    let (mut headers, mut kept) = (Vec::new(), Vec::<Box<dyn Any>>::new());
    let invoke = |member| {
        call(
            port(member, "api"),
            "POST /v1/invocations",
            &json!({ "lease": "main", "key": FIXED_KEY }).to_string(),
        )
    };
    let text =
        |value: &Value| value.as_str().map(str::to_owned).context("the invocation was refused");
    let process = match way {
        Way::ListenPort | Way::ListenPortToTls => service.lead(0, Core::Proxy, None)?,
        Way::HttpProxy => service.lead(0, Core::Proxy, Some("OUTBOUND"))?,
        Way::Intercepted => {
            kept.push(Box::new(Rules::install(&service)?));
            service.lead(0, Core::Proxy, None)?
        }
        Way::Admission | Way::AdmissionByBody | Way::AdmissionWithJwt => {
            headers.extend((way == Way::AdmissionWithJwt).then(|| bearer(rig)).transpose()?);
            service.lead(0, Core::Proxy, Some("INBOUND"))?
        }
        Way::WithContext => {
            let process = service.lead(0, Core::Proxy, None)?;
            let (invocation, binding) = invoke(0)?;
            headers.push(("Picket-Context", text(&invocation["context"])?));
            kept.push(Box::new(binding));
            process
        }
        Way::Forwarding => {
            let process = service.run(0, Core::Proxy, Some("INBOUND"))?;
            call(port(0, "api"), "POST /v1/drain", "")?;
            kept.push(Box::new(service.lead(1, Core::Others, None)?));
            process
        }
        Way::Gate | Way::GateWithEffects => {
            kept.push(Box::new(service.lead(1, Core::Others, None)?));
            let (invocation, _) = invoke(1)?;
            headers = vec![
                ("Picket-Fence", text(&invocation["fence"])?),
                ("Picket-Shard", text(&invocation["shard_name"])?),
            ];
            let (listen, upstream) =
                (address(PROXY).to_string(), format!("http://{}", address(ORIGIN)));
            Process(
                service
                    .command(0, Core::Proxy)
                    .args(["gate", "origin", "--listen", &listen, "--upstream", &upstream])
                    .spawn()?,
            )
        }
    };
    let port = if way == Way::Intercepted { ORIGIN } else { PROXY };
    wait_for_port(port)?;
    kept.push(Box::new(service));
    Ok(Running { process, elector: None, headers, port, _kept: kept })
}

/// Holds the command that removes them.
struct Rules(Command);

impl Rules {
    fn install(service: &Service) -> Result<Self> {
        output(service.command(0, Core::Others).args(["intercept", "--proxy-uid", "0"]))?;
        let mut remove = service.command(0, Core::Others);
        remove.args(["intercept", "--remove"]);
        Ok(Self(remove))
    }
}

impl Drop for Rules {
    fn drop(&mut self) {
        output(&mut self.0).expect("the rules would slow the later cases");
    }
}

pub fn bearer(rig: &Rig) -> Result<(&'static str, String)> {
    let claims = json!({ "sub": "tenant-1", "iss": "bench", "aud": "bench", "exp": jsonwebtoken::get_current_timestamp() + 3600 });
    let token = jsonwebtoken::encode(
        &Header::new(Algorithm::ES256),
        &claims,
        &EncodingKey::from_ec_der(&rig.key.serialize_der()),
    )?;
    Ok(("Authorization", format!("Bearer {token}")))
}
