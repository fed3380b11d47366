//! Invocations for work that no request starts.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Api, Lines};
use crate::http::{self as web, Client, Code, Pass, Refusal, Request, Response, headers};
use crate::request;
use crate::sidecar::work::{Admitted, Ask, Invocation, Limit};

const MAX_BODY: usize = 64 * 1024;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wanted {
    lease: String,
    /// Read like a key in any other body, so that both agree on its shard.
    key: Option<Box<RawValue>>,
}

impl Api {
    pub(super) async fn invoke(
        &self,
        mut request: Request,
        client: &Client,
    ) -> Result<Response, Refusal> {
        let body = request.body_mut().buffer(MAX_BODY).await?;
        let wanted: Wanted = serde_json::from_slice(&body).map_err(|error| {
            Code::BadRequest.because(format!(r#"Send {{"lease": "NAME", "key": "KEY"}}: {error}."#))
        })?;
        let lease = self.lease(&wanted.lease)?;
        let admission = self.member.admission(lease).ok_or_else(|| {
            Code::BadRequest.because("This lease has `pin: process`, where the whole process is the invocation. Set `pin: context` on it.")
        })?;
        let tenant = match &self.member.tenants {
            Some(tenants) => {
                Some(tenants.authenticate(request.headers(), client, Some(lease)).await?)
            }
            None => None,
        };
        let key = match wanted.key {
            None if self.member.config.leases[lease].shards == 1 => Vec::new(),
            _ => {
                let key = crate::config::Key {
                    components: vec![vec![crate::config::Reference::Body(vec!["key".into()])]],
                };
                request::key_of(&key, &mut request, None).await?
            }
        };
        let ask =
            Ask { key: &key, limit: &Limit::PER_KEY, tenant: tenant.as_ref(), known_fence: None };
        let Admitted::Here { running, .. } = admission.admit(&ask).await? else {
            return Err(Code::NotHolder.because(
                "Another member owns this key, and an explicit invocation cannot be forwarded. Nothing ran. \
                 Follow GET /v1/events to learn which shards are here, or call an operation.",
            ));
        };
        let (lines, response) = Lines::open();
        tokio::spawn(async move {
            let invocation = running.invocation();
            let mut first = describe(invocation);
            first["context"] = invocation.context().to_str().unwrap_or_default().into();
            lines.send(&first).await;
            if lines.while_open(running.withdrawn()).await.is_some() {
                lines.send(&json!({ "revoked": invocation.end_reason() })).await;
                // The work may still be running, so the key waits for the application to let go.
                lines.until_closed().await;
            }
        });
        Ok(response)
    }

    pub(super) fn describe_context(&self, request: &Request) -> Result<Response, Refusal> {
        let context = headers::context(request.headers())
            .ok_or(Code::NoContext.because("Send the context in a Picket-Context header."))?;
        let invocation = self.member.contexts.find(context)?;
        invocation.check()?;
        Ok(web::json(&describe(&invocation)))
    }
}

fn describe(invocation: &Invocation) -> Value {
    let tenure = &invocation.tenure;
    json!({
        "fence": tenure.fence,
        "shard": tenure.shard,
        "shard_name": tenure.shard_header.to_str().unwrap_or_default(),
        "effects_left": invocation.effects_left(),
    })
}
