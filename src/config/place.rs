//! Where a value was written: a line of a file, or a variable.

use std::borrow::Cow;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::diagnostic::{Diagnostic, nearest};
use super::redact::redact;
use super::variables::Variable;
use super::yaml::{self, Content, Node};

pub struct Source {
    pub path: PathBuf,
    pub root: Node,
    pub variables: Vec<Variable>,
    text: String,
    /// The text with its secrets masked, and where its lines begin. Only messages need them.
    printable: OnceLock<(String, Vec<usize>)>,
}

impl Source {
    pub fn parse(path: &Path, text: &str) -> Result<Self, Diagnostic> {
        let text = &text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let mut source = Self {
            path: path.into(),
            root: Node { span: 0..0, content: Content::Null },
            variables: Vec::new(),
            text: text.into(),
            printable: OnceLock::new(),
        };
        source.root = yaml::parse(text).map_err(|error| {
            Diagnostic::error(error.message).found(source.excerpt(error.span), "").help(error.help)
        })?;
        Ok(source)
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    fn excerpt(&self, span: Range<usize>) -> Location {
        /// Generated JSON can be one line of megabytes.
        const CONTEXT: usize = 4000;
        let (text, starts) = self.printable.get_or_init(|| {
            let breaks = self.text.match_indices('\n').map(|(at, _)| at + 1);
            let starts = [0].into_iter().chain(breaks).collect();
            (redact(&self.text), starts)
        });
        let at = span.start.min(text.trim_end().len());
        let line = starts.partition_point(|start| *start <= at);
        let boundary = |at: usize| {
            (0..=at.min(text.len())).rfind(|at| text.is_char_boundary(*at)).unwrap_or(0)
        };
        let start = boundary(starts[line - 1].max(at.saturating_sub(CONTEXT)));
        let shown = text[start..boundary(at + CONTEXT)].lines().next().unwrap_or_default();
        let from = (boundary(at) - start).min(shown.len());
        let to = match span.end.saturating_sub(start) {
            end if end <= shown.len() => end.max(from),
            _ => from + shown[from..].split(" #").next().unwrap_or_default().trim_end().len(),
        };
        let previous = text[starts[line.saturating_sub(2)]..starts[line - 1]].trim_end();
        Location::Line(Line {
            path: self.path.clone(),
            number: line,
            text: shown.into(),
            span: from..to,
            previous: previous.chars().take(CONTEXT).collect(),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    Line(Line),
    Variable(String),
}

/// A line of a file, with its secrets masked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    pub path: PathBuf,
    pub number: usize,
    pub text: String,
    /// The bytes of `text` that are meant.
    pub span: Range<usize>,
    previous: String,
}

impl Line {
    /// Names what a word processor or a web page left here, since the eye will not find it.
    pub fn look_alike(&self) -> Option<String> {
        let lines = [(self.number, &self.text), (self.number - 1, &self.previous)];
        lines.into_iter().find_map(|(number, text)| {
            let found = text.split('#').next()?.chars().find_map(|character| match character {
                '\u{200b}' | '\u{2060}' | '\u{feff}' => Some("an invisible character"),
                '‘' | '’' | '“' | '”' => Some("a curly quote"),
                _ if character.is_whitespace() && !character.is_ascii() => Some("a special space"),
                _ => None,
            })?;
            Some(format!("line {number} has {found}, which YAML takes for part of a word"))
        })
    }

    /// Stands for the `lines` before this one. The renderer shows one and folds away more.
    pub fn gap_before(&self, lines: usize) -> String {
        match lines {
            1 => format!("\n{}\n", self.previous),
            _ => "\n".repeat(lines + 1),
        }
    }
}

/// The keys that lead to a value. It is cheap to make, and is looked up only for a message.
#[derive(Clone)]
pub struct Place(Arc<Link>);

enum Link {
    Root(Box<Source>),
    Member(Place, Cow<'static, str>),
}

impl Place {
    pub(super) fn root(source: Source) -> Self {
        Self(Arc::new(Link::Root(source.into())))
    }

    pub fn at(&self, key: &'static str) -> Self {
        Self(Arc::new(Link::Member(self.clone(), key.into())))
    }

    /// A member that the user named, or an item of a list by its index.
    pub fn member(&self, name: impl ToString) -> Self {
        Self(Arc::new(Link::Member(self.clone(), name.to_string().into())))
    }

    pub(super) fn source(&self) -> &Source {
        match &*self.0 {
            Link::Root(source) => source,
            Link::Member(parent, _) => parent.source(),
        }
    }

    fn keys(&self) -> Vec<&str> {
        let Link::Member(parent, key) = &*self.0 else { return Vec::new() };
        let mut keys = parent.keys();
        keys.push(key);
        keys
    }

    /// The value in the file, or else the nearest that encloses it, and whether it is the former.
    pub(super) fn node(&self) -> (&Node, bool) {
        match &*self.0 {
            Link::Root(source) => (&source.root, true),
            Link::Member(parent, key) => {
                let (node, exact) = parent.node();
                node.child(key).filter(|_| exact).map_or((node, false), |child| (child, true))
            }
        }
    }

    pub(super) fn locate(&self) -> Location {
        let (keys, (node, in_file)) = (self.keys(), self.node());
        let sets_it = |variable: &&Variable| {
            let agree = variable.keys.iter().zip(&keys).all(|(a, b)| a == b);
            agree && (variable.keys.len() <= keys.len() || !in_file)
        };
        match self.source().variables.iter().rfind(sets_it) {
            Some(variable) => Location::Variable(variable.name.clone()),
            None => self.source().excerpt(node.span.clone()),
        }
    }

    /// `FILE:LINE`, or the name of a variable.
    pub fn position(&self) -> String {
        match self.locate() {
            Location::Line(line) => format!("{}:{}", line.path.display(), line.number),
            Location::Variable(name) => name,
        }
    }

    pub(super) fn error(&self, message: impl Into<String>, help: impl Into<String>) -> Diagnostic {
        Diagnostic::error(message).at(self, "").help(help)
    }

    /// For values that parse themselves, which fail with "what is wrong; how to mend it".
    pub(super) fn refuse(&self, text: &str) -> Diagnostic {
        let (message, help) = text.rsplit_once("; ").unwrap_or((text, ""));
        self.error(message, help)
    }

    /// Whether it may be part of a secret.
    pub(super) fn is_masked(&self) -> bool {
        matches!(self.locate(), Location::Line(line) if line.text[line.span.start..].starts_with("**"))
    }

    pub(super) fn ensure(&self, holds: bool, message: &str, help: &str) -> Result<(), Diagnostic> {
        if holds { Ok(()) } else { Err(self.error(message, help)) }
    }

    /// The value of a key that must be given.
    pub(super) fn need<'a, T>(
        &self,
        value: &'a Option<T>,
        key: &'static str,
        example: &str,
    ) -> Result<&'a T, Diagnostic> {
        value.as_ref().ok_or_else(|| {
            self.error(format!("`{key}` is missing"), format!("add it, as in `{key}: {example}`"))
        })
    }

    /// Refuses the first of `keys` that is given, where none of them could have any effect.
    pub(super) fn forbid(
        &self,
        keys: &[(&'static str, bool)],
        why: &str,
    ) -> Result<(), Diagnostic> {
        match keys.iter().find(|(_, given)| *given) {
            Some((key, _)) => Err(self.at(key).error(format!("`{key}` {why}"), "remove it")),
            None => Ok(()),
        }
    }

    pub(super) fn unknown<S: AsRef<str>>(
        &self,
        kind: &str,
        name: &str,
        known: impl IntoIterator<Item = S>,
    ) -> Diagnostic {
        self.error(format!("unknown {kind} `{name}`"), nearest(kind, name, known))
    }
}

impl std::fmt::Debug for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.keys().join("."))
    }
}
