//! Rejoining: the application has dropped its earlier work, so it may use another tenure.

use std::sync::Arc;

use super::{Pin, Process, Run, State};
use crate::clock::{Moment, timeout};
use crate::http::{Client, Code, Refusal};
use crate::ownership::{Placement, Reason};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rejoiner {
    /// It sends nothing between dropping its work and the end of this call.
    Application,
    /// A hook that runs beside a new process, which started no earlier than this.
    Hook { started: Moment },
    /// `picket exec`, which has yet to start its process.
    Exec,
}

impl Process {
    pub fn awaits_rejoin(&self) -> bool {
        let spent = match &self.pin.read().state {
            State::Pinned(run) => run.tenure.check(Moment::now()).is_err(),
            State::Remembered(_) => true,
            State::Fresh | State::NoProcess => false,
        };
        spent && !self.is_under_exec()
    }

    /// Returns once the earlier work can do no harm.
    pub async fn rejoin(&self, by: Rejoiner) -> Result<(), Refusal> {
        let _holds_requests = self.rejoins.subscribe();
        let _one_at_a_time = self.rejoining.lock().await;
        let state = self.pin.read().state.clone();
        match state {
            State::Fresh => {}
            State::Pinned(run) if run.tenure.admit(Moment::now()).is_some() => {
                self.rejoin_in_tenure(&run, by).await?
            }
            // The process under an `exec` is about to be ended, and only `exec` knows when it is.
            _ if by != Rejoiner::Exec && self.is_under_exec() => {}
            _ => {
                let mut pin = self.pin.write();
                self.check_unused(&pin, by)?;
                self.start_afresh(&mut pin);
            }
        }
        Ok(())
    }

    /// A tenure that is kept still counts as used: a start hook may run beside the new process,
    /// which has then already read under this fence.
    async fn rejoin_in_tenure(&self, run: &Run, by: Rejoiner) -> Result<(), Refusal> {
        if matches!(by, Rejoiner::Hook { started } if started <= run.began) {
            // The new process was the first to use this tenure, so there is no earlier work.
            return Ok(());
        }
        let keeps_fence = run.settles_within(self.longest_request).await
            && !run.tenure.is_closed()
            && !matches!(by, Rejoiner::Hook { started } if run.may_have_overtaken(started));
        match (by == Rejoiner::Exec, keeps_fence) {
            (false, true) => {}
            // A command's fence is in its environment, so a fresh fence needs a fresh command.
            (false, false) if self.is_under_exec() => run.tenure.end(Reason::UnknownOutcome),
            _ => self.replace_fence(run, by).await?,
        }
        Ok(())
    }

    async fn replace_fence(&self, run: &Run, by: Rejoiner) -> Result<(), Refusal> {
        let mut placements = self.table().shards[0].subscribe();
        {
            let mut pin = self.pin.write();
            // A refusal ends the tenure too, or the next process could use it in the same way.
            self.check_unused(&pin, by).inspect_err(|_| run.tenure.end(Reason::UnknownOutcome))?;
            // Contending first keeps the shard here.
            self.contention.update(self.lease, |facts| facts.pinned = false);
            run.tenure.end(Reason::UnknownOutcome);
            self.start_afresh(&mut pin);
        }
        let granted = placements.wait_for(|placement| match placement {
            Placement::Local(tenure) => tenure.fence > run.tenure.fence,
            Placement::Remote { .. } => true,
            Placement::Vacant => false,
        });
        // Until there is a fresh fence, requests get `not-holder`.
        let _ = timeout(self.ttl, granted).await;
        Ok(())
    }

    /// A process that may have been served under the old fence must not be given another.
    fn check_unused(&self, pin: &Pin, by: Rejoiner) -> Result<(), Refusal> {
        let last_used = match &pin.state {
            State::Pinned(run) => run.last_used(),
            State::Remembered(until) => *until,
            State::Fresh | State::NoProcess => return Ok(()),
        };
        match by {
            Rejoiner::Hook { started } if started <= last_used => Err(Code::NotHolder.because(format!(
                "This process may have used a tenure of `{}` that cannot go on, so it gets no other. \
                 Restart it once more.",
                self.table().config.name
            ))),
            _ => Ok(()),
        }
    }

    /// Every connection is cut: one that was accepted late may still be the old process's.
    fn start_afresh(&self, pin: &mut Pin) {
        pin.first_client = Client::new_id();
        self.outbound.cut_all();
        self.set(&mut pin.state, State::Fresh);
        tracing::info!(lease = self.table().config.name, "rejoined: this member contends again");
    }

    /// Says so in the log each time that a loss leaves this member waiting.
    pub async fn report_waits(self: Arc<Self>) {
        let mut placements = self.table().shards[0].subscribe();
        let mut said = self.awaits_rejoin();
        while placements.changed().await.is_ok() {
            let waits = self.awaits_rejoin();
            if waits && !said && !self.contention.facts(self.lease).draining {
                self.say_awaits_rejoin();
            }
            if waits {
                // Won in the instant before the process was pinned to the last one, and of no use.
                self.table().tenures().for_each(|tenure| tenure.close(Reason::Released));
            }
            said = waits;
        }
    }

    pub(super) fn say_awaits_rejoin(&self) {
        tracing::warn!(
            lease = self.table().config.name,
            "WAITING TO REJOIN: the application used a tenure that has ended, and may still hold what it read. \
             This member stays out until the application is restarted and `picket rejoin` is run",
        );
    }
}
