//! Each rule has a proven case, and twins that differ from it in one fact.

mod command;
mod effects;
mod naive;
mod random;
mod routing;
mod state;

use std::path::Path;

use picket::config::{Environment, parse_with_model};
use picket::verify::{Finding, Report, Verdict, verify};

use crate::config::edit;

fn report(yaml: &str) -> Report {
    let loaded = parse_with_model(yaml, Path::new("picket.yaml"), &Environment::default());
    verify(&loaded.unwrap().1)
}

/// One requirement of one operation, in a config that can be varied.
struct Case {
    yaml: String,
    operation: &'static str,
    requirement: &'static str,
}

impl Case {
    fn new(yaml: &str, operation: &'static str, requirement: &'static str) -> Self {
        Self { yaml: yaml.into(), operation, requirement }
    }

    #[track_caller]
    fn with(&self, old: &str, new: &str) -> Self {
        Self { yaml: edit(&self.yaml, old, new), ..*self }
    }

    fn finding(&self) -> Finding {
        let wanted = |it: &Finding| {
            it.operation == self.operation && it.requirement.as_str() == self.requirement
        };
        report(&self.yaml).requirements.into_iter().find(wanted).expect("it is reported")
    }

    #[track_caller]
    fn proven(&self) -> Finding {
        let finding = self.finding();
        assert_eq!(finding.verdict, Verdict::Proven, "{}", report(&self.yaml).render(false));
        finding
    }

    #[track_caller]
    fn unproven(&self, fact: &str) {
        let finding = self.finding();
        let facts: Vec<_> = finding.obstacles.iter().map(|it| &it.fact).collect();
        assert_eq!(finding.verdict, Verdict::Unproven, "{}", self.yaml);
        assert!(matches!(facts[..], [only] if only.contains(fact)), "{fact:?} is not {facts:#?}");
    }

    fn warnings(&self) -> Vec<&'static str> {
        report(&self.yaml).warnings.iter().map(|warning| warning.code).collect()
    }

    /// Who holds the premise that has these words.
    #[track_caller]
    fn holder(&self, words: &str) -> &'static str {
        let premises = self.proven().premises;
        premises
            .iter()
            .find(|it| it.fact.contains(words))
            .expect("it is a premise")
            .held_by
            .as_str()
    }

    /// The route and the basis of its proof.
    #[track_caller]
    fn argument(&self) -> [&'static str; 2] {
        let finding = self.proven();
        [finding.route.unwrap().as_str(), finding.basis.unwrap().as_str()]
    }
}
