//! The facts that a config and its includes declare, with every name resolved.

use std::collections::HashMap;
use std::sync::Arc;

pub use super::file::{Assignment, Batching, ChannelKind, Duplicates, Level, Ordering};
use super::{Concurrency, Enforcer, Place, Reference, Route};

pub struct Model {
    /// This service first, then the included ones.
    pub services: Vec<Service>,
    pub channels: Vec<Channel>,
    pub operations: Vec<Operation>,
}

pub struct Service {
    pub name: String,
    pub leases: Vec<Lease>,
    pub resources: Vec<Resource>,
}

pub struct Lease {
    pub name: String,
    pub shards: u32,
    /// Indexes into [`Service::resources`].
    pub resources: Vec<usize>,
    pub place: Place,
}

pub struct Resource {
    pub name: String,
    /// An index into [`Service::leases`].
    pub lease: usize,
    pub fence: Enforcer,
    pub place: Place,
}

pub struct Channel {
    pub name: String,
    pub kind: ChannelKind,
    pub ordering: Ordering,
    pub schemas: Vec<Arc<Schema>>,
    pub place: Place,
}

/// One kind of message. A request input has one too, with no name.
pub struct Schema {
    pub name: String,
    /// Like `identity`, with aliases resolved, and empty where none is declared.
    pub key: Vec<Reference>,
    pub identity: Vec<Reference>,
    pub aliases: HashMap<Reference, Reference>,
    pub place: Place,
}

impl Schema {
    /// The field that `name` stands for.
    pub fn field<'a>(&'a self, name: &'a Reference) -> &'a Reference {
        self.aliases.get(name).unwrap_or(name)
    }
}

pub struct Operation {
    /// `SERVICE.OPERATION` for one from an included file.
    pub name: String,
    /// An index into [`Model::services`].
    pub service: usize,
    pub input: Input,
    pub owner: Option<Owner>,
    pub concurrency: Concurrency,
    pub requires: Requires,
    pub program: Option<Program>,
    pub place: Place,
}

pub struct Input {
    pub route: Option<Route>,
    /// An index into [`Model::channels`]. `None` is a request.
    pub channel: Option<usize>,
    /// The admitted ones.
    pub schemas: Vec<Arc<Schema>>,
    pub at_least_once: bool,
    pub batching: Batching,
}

impl Input {
    /// Whether two references are the same logical value.
    pub fn same(&self, a: &Reference, b: &Reference) -> bool {
        self.schemas.iter().all(|schema| schema.field(a) == schema.field(b))
    }
}

pub struct Owner {
    pub by: OwnedBy,
    pub key: RoutingKey,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OwnedBy {
    /// An index into [`Service::leases`].
    Lease(usize),
    Assignment(Assignment),
}

#[derive(PartialEq, Eq)]
pub enum RoutingKey {
    None,
    Grouping,
    Fields(Vec<Reference>),
}

#[derive(Default)]
pub struct Requires {
    pub serialization: Option<Reference>,
    pub ordering: Option<Reference>,
    pub idempotency: Option<Vec<Reference>>,
    /// Over the key of `idempotency`.
    pub result_replay: bool,
    pub recoverability: Option<(Vec<Reference>, Level)>,
}

/// An operation's steps as a graph. A step's index is higher than those of all that lead to it.
#[derive(Default)]
pub struct Program {
    pub steps: Vec<Step>,
}

pub struct Step {
    /// Empty for a decision or an ending.
    pub name: String,
    pub action: Action,
    /// The steps that may follow. None follows the program's last.
    pub next: Vec<usize>,
    pub place: Place,
}

pub enum Action {
    Transaction(Transaction),
    /// `to` is an index into [`Model::operations`].
    Request {
        to: usize,
        may_repeat: bool,
        with: Vec<(Reference, Derivation)>,
    },
    Publish(Message),
    External {
        duplicates: Duplicates,
        identity: Option<Derivation>,
        stable_result: bool,
    },
    /// A `branch` on its references, or a `match` on a result.
    Decision(Derivation),
    Return(Derivation),
    Complete,
}

pub struct Transaction {
    /// An index into [`Service::resources`].
    pub resource: Option<usize>,
    pub commit_key: Option<Derivation>,
    pub writes: Vec<Write>,
    pub outbox: Vec<Message>,
    pub outputs: Vec<(String, Derivation)>,
}

pub struct Write {
    pub kind: WriteKind,
    /// Its `where` and its `from`.
    pub uses: Vec<Derivation>,
    pub place: Place,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WriteKind {
    Update,
    Insert,
    Delete,
}

pub struct Message {
    /// An index into [`Model::channels`].
    pub channel: usize,
    pub schema: Arc<Schema>,
    /// With aliases resolved.
    pub with: Vec<(Reference, Derivation)>,
    pub place: Place,
}

/// A deterministic function of some values.
pub struct Derivation {
    pub values: Vec<Value>,
    pub place: Place,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Value {
    Input(Reference),
    /// An index into [`Program::steps`], and one into that transaction's outputs.
    Output {
        step: usize,
        output: usize,
    },
    /// Of a request or an external.
    Result {
        step: usize,
    },
    /// `TRANSACTION.NAME`.
    Read(String),
    /// `now`, `random`, `fence` or `unknown`.
    Volatile(&'static str),
}

impl Operation {
    pub fn lease(&self) -> Option<usize> {
        match self.owner.as_ref()?.by {
            OwnedBy::Lease(lease) => Some(lease),
            OwnedBy::Assignment(_) => None,
        }
    }

    pub fn steps(&self) -> &[Step] {
        self.program.as_ref().map_or(&[], |program| &program.steps)
    }
}

impl Step {
    /// What it publishes or adds to an outbox.
    pub fn messages(&self) -> &[Message] {
        match &self.action {
            Action::Transaction(transaction) => &transaction.outbox,
            Action::Publish(message) => std::slice::from_ref(message),
            _ => &[],
        }
    }
}

impl Transaction {
    pub fn updates(&self) -> bool {
        self.writes.iter().any(|write| write.kind == WriteKind::Update)
    }
}
