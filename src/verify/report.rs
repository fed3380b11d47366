//! Verdicts and warnings, as `picket check` prints them and `/status` shows them.

use std::fmt::{self, Write};

use serde::Serialize;

use crate::config::Diagnostic;
use crate::config::model::Operation;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub requirements: Vec<Finding>,
    pub warnings: Vec<Warning>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub operation: String,
    pub requirement: Requirement,
    pub verdict: Verdict,
    pub route: Option<ProofRoute>,
    pub basis: Option<Basis>,
    pub coinductive: bool,
    pub premises: Vec<Premise>,
    pub obstacles: Vec<Obstacle>,
    /// Another service's requirement fails this one only through a proof that needs it.
    pub included: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Premise {
    pub fact: String,
    pub held_by: HeldBy,
}

#[derive(Clone, Debug, Serialize)]
pub struct Obstacle {
    pub fact: String,
    /// `FILE:LINE`.
    pub at: String,
    /// The operations whose proofs lead to the fact.
    pub chain: Vec<String>,
    pub help: String,
    #[serde(skip)]
    pub diagnostic: Diagnostic,
}

#[derive(Clone, Debug, Serialize)]
pub struct Warning {
    pub operation: String,
    pub code: &'static str,
    pub message: String,
    pub at: String,
    pub help: String,
    #[serde(skip)]
    pub diagnostic: Diagnostic,
}

/// Declares enums that JSON, text and metrics all spell alike.
macro_rules! words {
    ($($name:ident { $($variant:ident = $word:literal),* })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
        pub enum $name { $(#[serde(rename = $word)] $variant),* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word),* }
            }
        }
    )*};
}

words! {
    Requirement {
        Serialization = "serialization",
        Ordering = "ordering",
        Idempotency = "idempotency",
        ResultReplay = "result_replay",
        Recoverability = "recoverability"
    }
    Verdict { Proven = "proven", Unproven = "unproven" }
    ProofRoute {
        Vacuous = "vacuous",
        RequestRouted = "request-routed",
        SubscriptionRouted = "subscription-routed",
        OutboxRouted = "outbox-routed",
        Steps = "steps"
    }
    Basis { L0Only = "l0_only", RuntimeDependent = "runtime_dependent" }
    HeldBy { Enforced = "enforced", Trusted = "trusted" }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.as_str().replace('_', " "))
    }
}

impl HeldBy {
    /// This sidecar cannot vouch for what another service's does.
    pub(super) fn this_sidecar_if(operation: &Operation, enforces: bool) -> Self {
        if enforces && operation.service == 0 { Self::Enforced } else { Self::Trusted }
    }
}

impl Report {
    /// This service's own requirements.
    pub fn own(&self) -> impl Iterator<Item = &Finding> {
        self.requirements.iter().filter(|finding| !finding.included)
    }

    /// How many requirements keep this service from starting.
    pub fn unproven(&self) -> usize {
        self.own().filter(|finding| finding.verdict == Verdict::Unproven).count()
    }

    /// Each proof with its premises, then the warnings, the failures and a summary.
    pub fn render(&self, colour: bool) -> String {
        let mut text = String::new();
        for finding in &self.requirements {
            let (Some(route), Some(basis)) = (finding.route, finding.basis) else { continue };
            let Finding { operation, requirement, .. } = finding;
            let (route, basis) = (route.as_str(), basis.as_str());
            let cycle = if finding.coinductive { ", coinductive" } else { "" };
            _ = writeln!(text, "proven: {requirement} of `{operation}` ({route}, {basis}{cycle})");
            for Premise { fact, held_by } in &finding.premises {
                _ = writeln!(text, "  {:<8}  {}", held_by.as_str(), crate::config::plain(fact));
            }
            text.push('\n');
        }
        let included = self.requirements.iter().filter(|finding| finding.included);
        let warnings = self.warnings.iter().map(|warning| &warning.diagnostic);
        text += &render(warnings.chain(failures(included)), colour);
        text + &self.render_failures(colour) + &self.summary() + "\n"
    }

    /// Why this service cannot start.
    pub fn render_failures(&self, colour: bool) -> String {
        render(failures(self.own()), colour)
    }

    pub fn summary(&self) -> String {
        match (self.own().count(), self.unproven()) {
            (0, _) => "the config is valid, and declares no requirement".into(),
            (1, 0) => "the config is valid, and its requirement is proven".into(),
            (all, 0) => format!("the config is valid, and its {all} requirements are proven"),
            (1, _) => "the requirement is unproven".into(),
            (all, 1) => format!("1 of {all} requirements is unproven"),
            (all, unproven) => format!("{unproven} of {all} requirements are unproven"),
        }
    }
}

fn failures<'a>(
    findings: impl Iterator<Item = &'a Finding>,
) -> impl Iterator<Item = &'a Diagnostic> {
    findings.flat_map(|finding| &finding.obstacles).map(|obstacle| &obstacle.diagnostic)
}

fn render<'a>(diagnostics: impl Iterator<Item = &'a Diagnostic>, colour: bool) -> String {
    diagnostics.map(|diagnostic| diagnostic.render(colour) + "\n\n").collect()
}
