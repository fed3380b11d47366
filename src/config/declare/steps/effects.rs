//! Transactions, requests and messages.

use indexmap::IndexMap;

use super::Walk;
use crate::config::declare::channels::find_schema;
use crate::config::declare::{parsed, within_route};
use crate::config::model::{
    Action, ChannelKind, Derivation, Message, Transaction, Value, Write, WriteKind,
};
use crate::config::{Checked, Place, Reference, file};

impl Walk<'_> {
    pub(super) fn transaction(
        &mut self,
        name: &str,
        it: &file::Step,
        place: &Place,
    ) -> Checked<Transaction> {
        let resource = (it.resource.as_ref())
            .map(|name| self.names.file.resources.find("resource", name, &place.at("resource")))
            .transpose()?;
        let commit_key = self.key(&it.commit_key, place.at("commit_key"))?;
        let (before, mut writes, mut outbox) = (self.bound.len(), Vec::new(), Vec::new());
        for (index, action) in it.does.iter().flatten().enumerate() {
            let place = place.at("does").member(index);
            let file::Action { read, update, insert, delete, outbox: message } = action;
            match (read, update, insert, delete, message) {
                (Some(read), None, None, None, None) => {
                    let read = format!("{name}.{read}");
                    place.ensure(
                        self.reads.insert(read.clone()),
                        "this is read twice",
                        "rename one",
                    )?;
                    self.bound.insert(read.clone(), Value::Read(read));
                }
                (None, Some(it), None, None, None) => {
                    place.at("update").need(&it.from, "from", "[body.amount]")?;
                    writes.push(self.write(WriteKind::Update, it, place.at("update"))?);
                }
                (None, None, Some(it), None, None) => {
                    writes.push(self.write(WriteKind::Insert, it, place.at("insert"))?);
                }
                (None, None, None, Some(it), None) => {
                    writes.push(self.write(WriteKind::Delete, it, place.at("delete"))?);
                }
                (None, None, None, None, Some(file::Message { to, schema, with })) => {
                    outbox.push(self.message(
                        ChannelKind::Outbox,
                        to,
                        schema,
                        with,
                        &place.at("outbox"),
                    )?);
                }
                _ => {
                    let help =
                        "give each `read`, `update`, `insert`, `delete` and `outbox` its own `-`";
                    return Err(place.error("an item of `does` is exactly one action", help));
                }
            }
        }
        let outputs: Vec<_> = (it.outputs.iter().flatten())
            .map(|(name, from)| {
                Ok((name.clone(), self.derive(from, place.at("outputs").member(name))?))
            })
            .collect::<Checked<_>>()?;
        self.bound.truncate(before);
        for (output, (member, _)) in outputs.iter().enumerate() {
            let step = self.steps.len();
            self.bound.insert(format!("{name}.{member}"), Value::Output { step, output });
        }
        Ok(Transaction { resource, commit_key, writes, outbox, outputs })
    }

    fn write(&self, kind: WriteKind, write: &file::Write, place: Place) -> Checked<Write> {
        let uses = [("where", &write.r#where), ("from", &write.from)]
            .into_iter()
            .filter_map(|(key, words)| Some(self.derive(words.as_ref()?, place.at(key))))
            .collect::<Checked<_>>()?;
        Ok(Write { kind, uses, place })
    }

    pub(super) fn request(&self, it: &file::Step, place: &Place) -> Checked<Action> {
        let (name, own) = (place.need(&it.to, "to", "billing.charge")?, self.names.service);
        let Some((to, target)) =
            self.names.operations.get(&name.rsplit_once('.').unwrap_or((own, name)))
        else {
            let mut known: Vec<_> = (self.names.operations.keys())
                .map(
                    |(of, name)| if *of == own { name.to_string() } else { format!("{of}.{name}") },
                )
                .collect();
            known.sort();
            let error = place.at("to").unknown("operation", name, known);
            return Err(error.note("another service's operations need its file in `include`"));
        };
        let input = target.input.as_ref();
        place.at("to").ensure(
            input.is_none_or(|input| input.channel.is_none()),
            "this operation takes its input from a channel, and no request",
            "use `publish` or `outbox`",
        )?;
        let with = self.with(&it.with, |field| field, place)?;
        let route = input.and_then(|input| input.route.as_ref()).map(|route| &route.0);
        with.iter().try_for_each(|(field, from)| within_route(field, route, &from.place))?;
        Ok(Action::Request { to: *to, may_repeat: it.retry == Some(file::Retry::MayRepeat), with })
    }

    pub(super) fn message(
        &self,
        kind: ChannelKind,
        to: &Option<String>,
        schema: &Option<String>,
        with: &file::Derivations,
        place: &Place,
    ) -> Checked<Message> {
        let name = place.need(to, "to", "CHANNEL")?;
        let (index, channel) = self.names.channels.find(name, &place.at("to"))?;
        let (message, help) = match kind {
            ChannelKind::Topic => ("this channel is an outbox", "use `outbox` in a transaction"),
            ChannelKind::Outbox => ("this channel is a topic", "use a `publish` step"),
        };
        place.at("to").ensure(channel.kind == kind, message, help)?;
        let name = place.need(schema, "schema", &channel.schemas[0].name)?;
        let schema = find_schema(channel, name, &place.at("schema"))?;
        let with = self.with(with, |field| schema.field(&field).clone(), place)?;
        Ok(Message { channel: index, schema, with, place: place.clone() })
    }

    fn with(
        &self,
        with: &file::Derivations,
        resolve: impl Fn(Reference) -> Reference,
        place: &Place,
    ) -> Checked<Vec<(Reference, Derivation)>> {
        let mut fields = IndexMap::new();
        for (field, from) in with.iter().flatten() {
            let place = place.at("with").member(field);
            let field = resolve(parsed(field.parse(), &place)?);
            let twice = fields.insert(field, self.derive(from, place.clone())?);
            place.ensure(
                twice.is_none(),
                "this field is given twice",
                "keep one spelling of it",
            )?;
        }
        Ok(fields.into_iter().collect())
    }
}
