//! Plain curl loops write to a third-party server, through a takeover.

use std::fs;

use super::{exit_code, shell};
use crate::support::http::Call;
use crate::support::nginx::{self, NGINX};
use crate::support::picket::{Host, Site};
use crate::support::process;
use crate::support::wait::{wait_for, wait_until};

#[tokio::test]
async fn only_the_leaders_curl_writes_to_nginx_before_and_after_a_takeover() {
    let (site, host) = (Site::new(), Host::new());
    let (folder, address) = (site.path().join("nginx"), host.at(27420));
    let server = format!(
        "log_format writes '$arg_by $http_picket_fence';
         server {{ listen {address}; root .; dav_methods PUT; access_log writes.log writes; }}"
    );
    let _nginx = nginx::start(process::command(NGINX), &folder, &server).await;
    let gate = site.member("gate", "");
    let url = format!("{}/report", gate.url());
    let yaml = format!(
        "service: jobs\nstore: {{ ttl: 4s }}\nleases: {{ leader: {{}} }}\n\
         resources: {{ files: {{ url: '{}', lease: leader, fence: gate }} }}",
        gate.url()
    );
    gate.write_config(&yaml);
    let _gate = gate.gate("files", &format!("http://{address}"), &[]).await;
    let (a, b) = (site.member("first", &yaml), site.member("second", &yaml));
    let script = format!(
        "while :; do curl -sS -X PUT -d $PICKET_MEMBER {url}?by=$PICKET_MEMBER; sleep 0.1; done"
    );
    let writes = || -> Vec<(String, u64)> {
        let log = fs::read_to_string(folder.join("writes.log")).unwrap();
        let fields = log.lines().map(|line| line.split_once(' ').unwrap());
        fields.map(|(by, fence)| (by.to_owned(), fence.parse().unwrap())).collect()
    };

    let first = shell(&a, &[], &script);
    let (_, old_fence) = wait_for("a write", async || writes().pop()).await;
    let second = shell(&b, &[], &script);
    second.wait_for_log("waiting for the lease").await;
    a.freeze_process(&first);
    wait_until("the takeover", async || writes().pop().unwrap().0 == "second").await;
    first.thaw();
    assert_eq!(exit_code(&first).await, Some(75));

    let late = Call::put(&url, "first").header("picket-shard", "jobs/leader/0");
    late.header("picket-fence", old_fence).send().await.assert_refused(409, "stale-fence");
    let mut tenures = writes();
    tenures.dedup();
    assert!(matches!(&tenures[..], [(_, old), (_, new)] if old < new), "{tenures:?}");
    assert_eq!(fs::read_to_string(folder.join("report")).unwrap(), "second");
}
