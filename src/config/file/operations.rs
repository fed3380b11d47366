//! The part of the file that declares channels, operations and their requirements.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, de};

use super::{Fields, List, Named, Parsed, WordOr, mappings, words};
use crate::config::Route;

/// References to the input, to earlier steps, or to `now`, `random`, `fence` or `unknown`.
pub type Derivation = List<String>;
pub type Derivations = Option<BTreeMap<String, Derivation>>;
pub type Steps = Option<Vec<WordOr<Ending, Box<Step>>>>;

mappings! {
    pub struct Channel {
        /// What carries the messages. Required.
        pub kind: Option<ChannelKind>,
        /// Which messages arrive in the order that they were sent. Default: none.
        pub ordering: Option<Ordering>,
        /// The kinds of message, by name.
        pub schemas: Named<Schema>,
    }

    pub struct Schema {
        /// The grouping key of a topic, or the partition key of an outbox. Default: unkeyed.
        pub key: Option<Fields>,
        /// The fields that identify one message: the same identity means the same payload.
        pub identity: Option<Fields>,
        /// Names that operations use, and the field that each stands for in this schema.
        pub aliases: Named<String>,
    }

    pub struct Operation {
        /// What starts an invocation.
        pub input: Option<Input>,
        /// Which member runs an invocation.
        pub owner: Option<Owner>,
        /// How many invocations one member runs at once: a number, per_key or unbounded.
        /// Default: per_key under a lease, or else unbounded.
        #[schemars(extend("type" = ["string", "integer"]))]
        pub concurrency: Option<String>,
        /// Claims that picket must prove before it starts.
        pub requires: Option<Requires>,
        /// What the handler does.
        pub steps: Steps,
    }

    pub struct Input {
        /// How it reaches the application through picket, as in PUT /accounts/{account}.
        pub route: Option<Parsed<Route>>,
        /// The channel that it comes from. Absent for a request.
        pub channel: Option<String>,
        /// The channel's schemas that it admits. Default: all.
        pub schemas: Option<List<String>>,
        /// Whether the channel sends a message again. Default: at_most_once.
        pub delivery: Option<Delivery>,
        /// Whether several messages come at once, and in order. Default: none.
        pub batching: Option<Batching>,
        /// The fields that identify one request: the same identity means the same payload.
        pub identity: Option<Fields>,
    }

    pub struct Owner {
        /// The lease by which picket routes it and fences the transfer. Needs `input.route`.
        pub lease: Option<String>,
        /// For work that picket does not route: whether each key has one active owner.
        pub assignment: Option<Assignment>,
        /// The routing key: references to the input, or grouping_key for the channel's key.
        pub key: Option<List<String>>,
    }

    pub struct Requires {
        /// Invocations with the same value of this reference never overlap.
        pub serialization: Option<Fields>,
        /// Invocations with the same value of this reference keep the order that they came in.
        pub ordering: Option<Fields>,
        /// Repeated attempts of one invocation do no visible work twice.
        pub idempotency: Option<Idempotency>,
        /// After any interruption the invocation still reaches the end of its program.
        pub recoverability: Option<Recoverability>,
    }

    pub struct Idempotency {
        /// The input fields that are the same in every attempt. Required.
        pub key: Option<Fields>,
        /// With replay, every attempt that returns also gives the same result.
        pub result: Option<Replay>,
    }

    pub struct Recoverability {
        /// The input fields that are the same in every attempt. Required.
        pub key: Option<Fields>,
        /// Whether something must also retry it. Required.
        pub level: Option<Level>,
    }

    /// One of transaction, request, publish, external, match, branch and return, with its keys.
    pub struct Step {
        /// Names an atomic commit.
        pub transaction: Option<String>,
        /// transaction: the declared resource that it commits to.
        pub resource: Option<String>,
        /// transaction: a second commit under this key is suppressed, and gives the first's outputs.
        pub commit_key: Option<Derivation>,
        /// transaction: its reads and writes.
        pub does: Option<Vec<Action>>,
        /// transaction: the values that later steps may use, as TRANSACTION.NAME.
        pub outputs: Derivations,
        /// Names a call to another operation, and its result.
        pub request: Option<String>,
        /// request: the operation. publish: the topic.
        pub to: Option<String>,
        /// request: whether it may be sent again. Default: never.
        pub retry: Option<Retry>,
        /// request, publish: every field that is sent, and what it is derived from.
        pub with: Derivations,
        /// Names the sending of a message.
        pub publish: Option<String>,
        /// publish: the message's schema.
        pub schema: Option<String>,
        /// Names an effect outside the declared services, and its result.
        pub external: Option<String>,
        /// external: what a repeat does. Default: harmful.
        pub duplicates: Option<Duplicates>,
        /// external: the values by which the other side knows a repeat.
        pub identity: Option<Derivation>,
        /// external: whether a repeat gets the same result. Default: unstable.
        pub result: Option<Stability>,
        /// Decides on the result of this request or external.
        pub r#match: Option<String>,
        /// match: the steps after a success.
        pub ok: Steps,
        /// match: the steps after a failure.
        pub err: Steps,
        /// Decides on a deterministic condition over these references.
        pub branch: Option<Derivation>,
        /// branch: the steps where the condition holds.
        pub then: Steps,
        /// branch: the steps where it does not.
        pub r#else: Steps,
        /// Ends with a result.
        pub r#return: Option<Return>,
    }

    /// One of read, update, insert, delete and outbox.
    pub struct Action {
        /// Names a value that is read, as TRANSACTION.NAME, inside this transaction only.
        pub read: Option<String>,
        /// Overwrites records.
        pub update: Option<Write>,
        /// Adds a record.
        pub insert: Option<Write>,
        /// Removes records.
        pub delete: Option<Write>,
        /// Adds a message to an outbox, in the same commit.
        pub outbox: Option<Message>,
    }

    pub struct Write {
        /// What the choice of records is derived from.
        pub r#where: Option<Derivation>,
        /// What the written value is derived from; [] for a constant. Required for an update.
        pub from: Option<Derivation>,
    }

    pub struct Message {
        /// The outbox. Required.
        pub to: Option<String>,
        /// The message's schema. Required.
        pub schema: Option<String>,
        /// Every field that is sent, and what it is derived from.
        pub with: Derivations,
    }

    pub struct Return {
        /// Whether it is a success. Default: ok.
        pub variant: Option<Variant>,
        /// What the payload is derived from. Default: a constant.
        pub from: Option<Derivation>,
    }
}

words! {
    pub enum ChannelKind { Topic, Outbox }
    pub enum Ordering { None, WithinGroup, Partition, Global }
    pub enum Delivery { AtMostOnce, AtLeastOnce }
    pub enum Batching { None, Preserved, Unspecified }
    pub enum Assignment { Exclusive, Shared }
    pub enum Replay { Replay }
    pub enum Level { Resumable, Guaranteed }
    pub enum Retry { Never, MayRepeat }
    pub enum Duplicates { Harmful, Identical, SideEffectFree }
    pub enum Stability { Unstable, Stable }
    pub enum Variant { Ok, Err }
    pub enum Ending { Complete }
}
