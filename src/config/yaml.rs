//! YAML as a tree that remembers where each value stands.
//!
//! Scalars stay text until a setting asks for a number, so `password: 007` and `member: no` mean
//! what they say.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use figment::value::{Empty, Value};
use granit_parser::{ErrorKind, Event, Parser, ScalarStyle};
use indexmap::IndexMap;

const MAX_DEPTH: usize = 200;
/// Counted with every alias expanded. A long text counts as many values.
const MAX_VALUES: usize = 5_000_000;
const BYTES_PER_VALUE: usize = 32;

#[derive(Clone, Debug)]
pub struct Node {
    /// Bytes of the text. For a member of a mapping they begin at its key.
    pub span: Range<usize>,
    pub content: Content,
}

#[derive(Clone, Debug)]
pub enum Content {
    Null,
    Text(Arc<str>),
    List(Arc<[Node]>),
    Map(Arc<IndexMap<Arc<str>, Node>>),
}

pub struct SyntaxError {
    pub span: Range<usize>,
    pub message: String,
    pub help: &'static str,
}

impl Node {
    pub fn child(&self, name: &str) -> Option<&Node> {
        match &self.content {
            Content::Map(members) => members.get(name),
            Content::List(items) => items.get(name.parse::<usize>().ok()?),
            Content::Null | Content::Text(_) => None,
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        let members = if let Content::Map(members) = &self.content { Some(members) } else { None };
        members.into_iter().flat_map(|members| members.keys().map(|key| &**key))
    }

    pub fn to_value(&self) -> Value {
        match &self.content {
            Content::Null => Empty::None.into(),
            Content::Text(text) => text.to_string().into(),
            Content::List(items) => {
                Value::Array(Default::default(), items.iter().map(Self::to_value).collect())
            }
            Content::Map(members) => {
                let members = members.iter().map(|(key, node)| (key.to_string(), node.to_value()));
                Value::Dict(Default::default(), members.collect())
            }
        }
    }
}

pub fn parse(text: &str) -> Result<Node, SyntaxError> {
    let mut tree = Tree::default();
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| {
            let at = error.marker().byte_offset().unwrap_or_default();
            if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) {
                return too_deep(at..at);
            }
            let help = "indent with spaces, close each bracket, and quote a value that holds \
                        `: ` or ` #`, or `{…}` inside brackets";
            SyntaxError {
                span: at..at,
                message: format!("this is not YAML: {}", error.info()),
                help,
            }
        })?;
        tree.take(event, span.byte_range().unwrap_or_default())?;
    }
    Ok(tree.root.unwrap_or(Node { span: 0..0, content: Content::Null }))
}

#[derive(Default)]
struct Tree {
    root: Option<Node>,
    open: Vec<Collection>,
    anchors: HashMap<usize, (Content, Size)>,
    values: usize,
}

#[derive(Clone, Copy)]
struct Size {
    values: usize,
    depth: usize,
}

struct Collection {
    start: usize,
    anchor: usize,
    /// For a mapping, keys and values in turn.
    children: Vec<Node>,
    size: Size,
}

impl Tree {
    fn take(&mut self, event: Event<'_>, span: Range<usize>) -> Result<(), SyntaxError> {
        if event.tag().is_some_and(|tag| !tag.is_yaml_core_schema()) {
            return fail(
                span,
                "a YAML tag means nothing here",
                "quote a value that begins with `!`",
            );
        }
        match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let plain = matches!(style, ScalarStyle::Plain { .. }) && tag.is_none();
                let null = plain && matches!(&*value, "" | "~" | "null" | "Null" | "NULL");
                let size = Size { values: 1 + value.len() / BYTES_PER_VALUE, depth: 0 };
                let content = if null { Content::Null } else { Content::Text((*value).into()) };
                self.count(size, &span)?;
                self.add(Node { span, content }, size, anchor_id)
            }
            Event::Alias { anchor_id, .. } => {
                let Some((content, size)) = self.anchors.get(&anchor_id).cloned() else {
                    return fail(
                        span,
                        "this alias is inside its own anchor",
                        "write the value out",
                    );
                };
                self.count(size, &span)?;
                self.add(Node { span, content }, size, 0)
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                let size = Size { values: 1, depth: 1 };
                self.count(size, &span)?;
                let (start, anchor) = (span.start, anchor_id);
                self.open.push(Collection { start, anchor, children: Vec::new(), size });
                Ok(())
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Collection { start, anchor, children, size } =
                    self.open.pop().expect("the parser ends only what it began");
                let content = match event {
                    Event::SequenceEnd { .. } => Content::List(children.into()),
                    _ => Content::Map(members(children)?.into()),
                };
                self.add(Node { span: start..span.end, content }, size, anchor)
            }
            _ => Ok(()),
        }
    }

    fn count(&mut self, size: Size, span: &Range<usize>) -> Result<(), SyntaxError> {
        self.values += size.values;
        if self.values > MAX_VALUES {
            let message =
                format!("with its aliases expanded, this file has over {MAX_VALUES} values");
            return fail(span.clone(), message, "use fewer aliases inside anchors");
        }
        if self.open.len() + size.depth > MAX_DEPTH {
            return Err(too_deep(span.clone()));
        }
        Ok(())
    }

    fn add(&mut self, node: Node, size: Size, anchor: usize) -> Result<(), SyntaxError> {
        if anchor != 0 {
            self.anchors.insert(anchor, (node.content.clone(), size));
        }
        if let Some(parent) = self.open.last_mut() {
            parent.size.values += size.values;
            parent.size.depth = parent.size.depth.max(size.depth + 1);
            parent.children.push(node);
        } else if !matches!(node.content, Content::Null) {
            if self.root.is_some() {
                let help = "give each service a file of its own, and list the others in `include`";
                return fail(node.span, "a second YAML document begins here", help);
            }
            self.root = Some(node);
        }
        Ok(())
    }
}

/// Pairs keys with their values, and takes in what `<<` merges.
fn members(children: Vec<Node>) -> Result<IndexMap<Arc<str>, Node>, SyntaxError> {
    let mut members = IndexMap::with_capacity(children.len() / 2);
    let mut children = children.into_iter();
    while let (Some(key), Some(value)) = (children.next(), children.next()) {
        let Content::Text(name) = key.content else {
            return fail(key.span, "a key must be text", "quote a value that begins with `{`");
        };
        let span = key.span.start..value.span.end.max(key.span.end);
        if members.insert(name.clone(), Node { span, content: value.content }).is_some() {
            return fail(key.span, format!("duplicate key `{name}`"), "keep one of the two");
        }
    }
    if let Some(merge) = members.shift_remove("<<") {
        let bases = match &merge.content {
            Content::List(bases) => bases,
            _ => std::slice::from_ref(&merge),
        };
        for base in bases {
            let Content::Map(base) = &base.content else {
                return fail(base.span.clone(), "`<<` merges mappings only", "write `<<: *ANCHOR`");
            };
            for (name, node) in base.iter() {
                members.entry(name.clone()).or_insert_with(|| node.clone());
            }
        }
    }
    Ok(members)
}

fn too_deep(span: Range<usize>) -> SyntaxError {
    let message = format!("this is nested more than {MAX_DEPTH} levels deep");
    SyntaxError { span, message, help: "write decisions one after another" }
}

fn fail<T>(
    span: Range<usize>,
    message: impl Into<String>,
    help: &'static str,
) -> Result<T, SyntaxError> {
    Err(SyntaxError { span, message: message.into(), help })
}
