//! The names that steps bind, and the references to them.

use super::Walk;
use crate::config::declare::operation::fits;
use crate::config::declare::parsed;
use crate::config::model::{Action, Derivation, Step, Value};
use crate::config::{Checked, Diagnostic, Place, file};

const VOLATILE: [&str; 4] = ["now", "random", "fence", "unknown"];
const INPUT_PARTS: [&str; 4] = ["path", "query", "header", "body"];

impl Walk<'_> {
    pub(super) fn claim(&mut self, name: &str, place: &Place) -> Checked<String> {
        let free = !name.is_empty()
            && !name.contains('.')
            && !VOLATILE.contains(&name)
            && !INPUT_PARTS.contains(&name);
        let help = "choose a name that has no `.` and begins no other reference";
        place.ensure(free, "this cannot name a step", help)?;
        match self.named.insert(name.into(), self.steps.len()) {
            None => Ok(name.into()),
            Some(first) => Err(place
                .error(format!("two steps are named `{name}`"), "rename one")
                .at(&self.steps[first].place, "the first")),
        }
    }

    pub(super) fn key(
        &self,
        words: &Option<file::Derivation>,
        place: Place,
    ) -> Checked<Option<Derivation>> {
        let Some(words) = words else { return Ok(None) };
        place.ensure(!words.is_empty(), "this key is empty", "name at least one value")?;
        self.derive(words, place).map(Some)
    }

    pub(super) fn derive(&self, words: &[String], place: Place) -> Checked<Derivation> {
        let values = words.iter().map(|word| self.value(word, &place)).collect::<Checked<_>>()?;
        Ok(Derivation { values, place })
    }

    fn value(&self, word: &str, place: &Place) -> Checked<Value> {
        let (first, _) = word.split_once('.').unwrap_or((word, ""));
        if INPUT_PARTS.contains(&first) {
            let field = parsed(word.parse(), place)?;
            return fits(&field, self.input, place).map(|()| Value::Input(field));
        }
        let volatile = VOLATILE.into_iter().find(|name| *name == word).map(Value::Volatile);
        volatile.or_else(|| self.bound.get(word).cloned()).ok_or_else(|| self.unbound(word, place))
    }

    fn unbound(&self, word: &str, place: &Place) -> Diagnostic {
        let (name, member) = word.split_once('.').unwrap_or((word, ""));
        let step = self.named.get(name).and_then(|step| self.steps.get(*step));
        let binds_it = |step: &&Step| match &step.action {
            Action::Transaction(it) => it.outputs.iter().any(|(name, _)| name == member),
            Action::Request { .. } | Action::External { .. } => member.is_empty(),
            _ => false,
        };
        if let Some(step) = step.filter(binds_it) {
            let help = "move that step before the decision, or this one into its arm";
            let error = place.error(format!("some path to this step does not bind `{word}`"), help);
            return error.at(&step.place, "bound only where this step runs");
        }
        if self.reads.contains(word) {
            let help = "list it under that transaction's `outputs`";
            return place.error(format!("`{word}` is visible only inside its transaction"), help);
        }
        let inputs = INPUT_PARTS.map(|part| match member {
            "" => format!("{part}.NAME"),
            _ => format!("{part}.{member}"),
        });
        let known = self.bound.keys().chain(&inputs).map(String::as_str).chain(VOLATILE);
        place.unknown("value", word, known)
    }
}
