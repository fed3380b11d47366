//! What stands in for HTTP: requests that are late, connections that break, and callers that leave.

use std::time::Duration;

use picket::http::{Outcome, Pass};
use tokio::sync::oneshot;

use super::tasks::{Host, sleep, timeout, world};
use super::{FAULTS_END, Flaw};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// With the counter's value.
    Served(u64),
    Refused,
    Unknown,
}

/// True once in so many times, for as long as there are faults.
pub fn mishap(times: u8) -> bool {
    world(|world| world.now < FAULTS_END && world.random.u8(..times) == 0)
}

pub fn up_to(longest: Duration) -> Duration {
    longest.mul_f64(world(|world| world.random.f64()))
}

/// Waits once in so many times.
pub async fn lag(times: u8, longest: Duration) {
    if mishap(times) {
        sleep(up_to(longest)).await;
    }
}

/// The server goes on whether or not anybody waits for its answer.
pub fn call<F: Future<Output = Answer> + 'static>(
    server: Host,
    serve: F,
) -> impl Future<Output = Answer> {
    let (answer, answered) = oneshot::channel();
    server.spawn(async { _ = answer.send(serve.await) });
    async { answered.await.unwrap_or(Answer::Unknown) }
}

/// Treats a pass as `http::send` does, for a request that `send` puts on the wire in one piece.
pub async fn exchange<F: Future<Output = Answer>>(
    pass: impl Pass,
    send: impl FnOnce() -> F,
) -> Answer {
    lag(12, Duration::from_secs(5)).await;
    if pass.check().is_err() && !Flaw::PassIsNotAskedAfterConnecting.is_in() {
        return Answer::Refused;
    }
    let answer = send();
    let answer = if mishap(16) { Answer::Unknown } else { wait(&pass, answer).await };
    let is_known = answer != Answer::Unknown || Flaw::UnknownOutcomeCountsAsAnswered.is_in();
    pass.settle(if is_known { Outcome::Answered } else { Outcome::Unknown });
    answer
}

async fn wait(pass: &impl Pass, answer: impl Future<Output = Answer>) -> Answer {
    let mut answer = std::pin::pin!(answer);
    let caller_stays = if mishap(8) { up_to(Duration::from_secs(1)) } else { Duration::MAX };
    tokio::select! {
        biased;
        answer = &mut answer => return answer,
        () = pass.withdrawn() => {}
        () = sleep(caller_stays) => pass.caller_left(),
    }
    timeout(pass.patience().unwrap_or_default(), answer).await.unwrap_or(Answer::Unknown)
}
