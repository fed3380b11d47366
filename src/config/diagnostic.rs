//! Messages in the manner of rustc: what is wrong, on which line, and how to mend it.

use std::fmt;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};

use super::place::{Location, Place};

/// Past this many, errors are only counted.
const MAX_SHOWN: usize = 50;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    /// Only a warning has one.
    code: Option<&'static str>,
    message: String,
    /// The first is the cause, and the others give context.
    labels: Vec<(Location, String)>,
    notes: Vec<String>,
    help: String,
}

impl Diagnostic {
    pub fn error(message: impl Into<String>) -> Self {
        let message = message.into();
        Self { code: None, message, labels: Vec::new(), notes: Vec::new(), help: String::new() }
    }

    pub fn warning(code: &'static str, message: impl Into<String>) -> Self {
        Self { code: Some(code), ..Self::error(message) }
    }

    pub fn at(self, place: &Place, label: impl Into<String>) -> Self {
        self.found(place.locate(), label)
    }

    pub(super) fn found(mut self, location: Location, label: impl Into<String>) -> Self {
        self.labels.push((location, label.into()));
        self
    }

    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: help.into(), ..self }
    }

    pub fn render(&self, colour: bool) -> String {
        let title = match self.code {
            Some(code) => Level::WARNING.primary_title(&self.message).id(code),
            None => Level::ERROR.primary_title(&self.message),
        };
        let mut group = Group::with_title(title);
        for (index, (location, label)) in self.labels.iter().enumerate() {
            group = match location {
                Location::Line { path, line, text, span } => {
                    let kind = [AnnotationKind::Primary, AnnotationKind::Context][index.min(1)];
                    let mark = kind.span(span.clone()).label((!label.is_empty()).then_some(label));
                    let snippet = Snippet::source(text).line_start(*line);
                    group.element(snippet.path(path.to_string_lossy()).annotation(mark))
                }
                Location::Variable(name) => group
                    .element(Origin::path(format!("the variable {name}")))
                    .elements((!label.is_empty()).then(|| Level::NOTE.message(plain(label)))),
            };
        }
        let group = group
            .elements(self.notes.iter().map(|note| Level::NOTE.message(plain(note))))
            .elements((!self.help.is_empty()).then(|| Level::HELP.message(plain(&self.help))));
        let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
        renderer.render(&[group])
    }
}

/// The renderer leaves escape sequences in notes, and a name from the file could hold one.
fn plain(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

/// Everything that was found wrong with a config.
#[derive(Default)]
pub struct ConfigError {
    shown: Vec<Diagnostic>,
    more: usize,
}

impl ConfigError {
    /// The value, or else nothing, with the error noted so that checking can go on.
    pub(super) fn keep<T>(&mut self, check: impl FnOnce() -> Result<T, Diagnostic>) -> Option<T> {
        if self.shown.len() == MAX_SHOWN {
            self.more += 1;
            return None;
        }
        check().map_err(|error| self.shown.push(error)).ok()
    }

    pub(super) fn into_result(self) -> Result<(), Self> {
        if self.shown.is_empty() { Ok(()) } else { Err(self) }
    }

    pub fn render(&self, colour: bool) -> String {
        let mut parts: Vec<_> = self.shown.iter().map(|error| error.render(colour)).collect();
        if self.more > 0 {
            parts.push(format!("checking stopped after {MAX_SHOWN} errors"));
        }
        parts.join("\n\n")
    }
}

impl From<Diagnostic> for ConfigError {
    fn from(error: Diagnostic) -> Self {
        Self { shown: vec![error], more: 0 }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(false))
    }
}

impl fmt::Debug for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}

impl std::error::Error for ConfigError {}

/// Help for a `name` that is none of the `known` ones.
pub(super) fn nearest<S: AsRef<str>>(
    kind: &str,
    name: &str,
    known: impl IntoIterator<Item = S>,
) -> String {
    const MAX_LISTED: usize = 20;
    let known: Vec<S> = known.into_iter().collect();
    let known = || known.iter().map(AsRef::as_ref);
    let name: String = name.to_lowercase().chars().take(100).collect();
    let closest = known()
        .map(|other| (strsim::osa_distance(&name, &other.to_lowercase()), other))
        .filter(|(distance, other)| *distance <= name.len().max(other.len()).div_ceil(3))
        .min();
    match (closest, known().count()) {
        (Some((_, other)), _) => format!("did you mean `{other}`?"),
        (None, 0) => format!("declare that {kind} first"),
        (None, 1..=MAX_LISTED) => format!("choose from `{}`", Vec::from_iter(known()).join("`, `")),
        (None, _) => format!("check the spelling, or declare that {kind}"),
    }
}
