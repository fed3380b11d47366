//! Messages in the manner of rustc: what is wrong, on which line, and how to mend it.

use std::fmt;

use annotate_snippets::{Annotation, AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use indexmap::IndexMap;

use super::place::{Line, Location, Place};

/// Past this many, errors are only counted.
const MAX_SHOWN: usize = 50;
/// Marks that are at most this many lines apart share one excerpt.
const MAX_GAP: usize = 200;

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
        if let Location::Line(line) = &location {
            self.notes.extend(line.look_alike());
        }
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
        let mut files = IndexMap::<_, Vec<_>>::new();
        for (index, (location, label)) in self.labels.iter().enumerate() {
            let kind = if index == 0 { AnnotationKind::Primary } else { AnnotationKind::Context };
            match location {
                Location::Line(line) => {
                    files.entry(&line.path).or_default().push((line, kind, label))
                }
                Location::Variable(name) => {
                    group = group
                        .element(Origin::path(format!("the variable {}", plain(name))))
                        .elements((!label.is_empty()).then(|| Level::NOTE.message(plain(label))));
                }
            }
        }
        for (path, mut marks) in files {
            marks.sort_by_key(|(line, ..)| line.number);
            let near = marks.chunk_by(|(a, ..), (b, ..)| match b.number - a.number {
                0 => a.text == b.text,
                gap => gap <= MAX_GAP,
            });
            let mut near: Vec<_> = near.collect();
            near.sort_by_key(|marks| {
                marks.iter().all(|(_, kind, _)| *kind != AnnotationKind::Primary)
            });
            group = group.elements(
                near.into_iter().map(|marks| snippet(marks).path(path.to_string_lossy())),
            );
        }
        let group = group
            .elements(self.notes.iter().map(|note| Level::NOTE.message(plain(note))))
            .elements((!self.help.is_empty()).then(|| Level::HELP.message(plain(&self.help))));
        let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
        renderer.render(&[group])
    }
}

/// The marked lines of one file. Those between are left empty, for the renderer to fold away.
fn snippet<'a>(marks: &[(&Line, AnnotationKind, &String)]) -> Snippet<'a, Annotation<'a>> {
    let first = marks[0].0;
    let (mut source, mut number, mut start) = (first.text.clone(), first.number, 0);
    let mut annotations = Vec::new();
    for (line, kind, label) in marks {
        if line.number > number {
            source += &line.gap_before(line.number - number - 1);
            (number, start) = (line.number, source.len());
            source += &line.text;
        }
        let span = start + line.span.start..start + line.span.end;
        annotations.push(kind.span(span).label((!label.is_empty()).then(|| plain(label))));
    }
    Snippet::source(source).line_start(first.number).annotations(annotations)
}

/// Text from the file with no escape sequence left in it for a terminal to obey.
pub fn plain(text: &str) -> String {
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
