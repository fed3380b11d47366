//! Channels. Services meet in them, so one name means one channel in every file.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use indexmap::IndexMap;

use super::{key, parsed};
use crate::config::layers::Document;
use crate::config::model::{Channel, ChannelKind, Ordering, Schema};
use crate::config::{Checked, ConfigError, Place, Reference, file};

#[derive(Default)]
pub struct Channels {
    by_name: IndexMap<String, Channel>,
    /// `SERVICE.CHANNEL`, which is another way to write `CHANNEL`.
    qualified: HashMap<String, usize>,
}

impl Channels {
    pub fn declare(documents: &[Document], errors: &mut ConfigError) -> Self {
        let mut channels = Self::default();
        for Document { file, place } in documents {
            for (name, declared) in file.channels.iter() {
                let place = place.at("channels").member(name);
                let index = errors.keep(|| channels.add(channel(name, declared, place)?));
                let service = file.service.as_deref().unwrap_or_default();
                channels.qualified.extend(index.map(|index| (format!("{service}.{name}"), index)));
            }
        }
        channels
    }

    fn add(&mut self, channel: Channel) -> Checked<usize> {
        let Some((index, _, first)) = self.by_name.get_full_mut(&channel.name) else {
            return Ok(self.by_name.insert_full(channel.name.clone(), channel).0);
        };
        let differs = |name: &str, here: &Place, there: &Place| {
            let help = "make the two agree, or rename one if they are different things";
            here.error(format!("`{name}` is declared in two ways"), help).at(there, "also here")
        };
        if (first.kind, first.ordering) != (channel.kind, channel.ordering) {
            return Err(differs(&channel.name, &channel.place, &first.place));
        }
        for new in channel.schemas {
            let identity = |schema: &Schema| HashSet::<_>::from_iter(schema.identity.clone());
            match first.schemas.iter().find(|old| old.name == new.name) {
                None => first.schemas.push(new),
                Some(old)
                    if (&old.key, identity(old), &old.aliases)
                        == (&new.key, identity(&new), &new.aliases) => {}
                Some(old) => return Err(differs(&new.name, &new.place, &old.place)),
            }
        }
        Ok(index)
    }

    pub fn find(&self, name: &str, place: &Place) -> Checked<(usize, &Channel)> {
        let index = self.by_name.get_index_of(name).or_else(|| self.qualified.get(name).copied());
        let index = index.ok_or_else(|| place.unknown("channel", name, self.by_name.keys()))?;
        Ok((index, &self.by_name[index]))
    }

    pub fn into_list(self) -> Vec<Channel> {
        self.by_name.into_values().collect()
    }
}

pub fn find_schema(channel: &Channel, name: &str, place: &Place) -> Checked<Arc<Schema>> {
    let schema = channel.schemas.iter().find(|schema| schema.name == name).cloned();
    schema.ok_or_else(|| place.unknown("schema", name, channel.schemas.iter().map(|s| &s.name)))
}

fn channel(name: &str, channel: &file::Channel, place: Place) -> Checked<Channel> {
    let kind = *place.need(&channel.kind, "kind", "topic")?;
    let ordering = channel.ordering.unwrap_or(Ordering::None);
    let (wrong, message, help) = match kind {
        ChannelKind::Topic => (Ordering::Partition, "a topic has groups", "write `within_group`"),
        ChannelKind::Outbox => {
            (Ordering::WithinGroup, "an outbox has partitions", "write `partition`")
        }
    };
    place.at("ordering").ensure(ordering != wrong, message, help)?;
    // Its consumers would admit nothing, and every claim of theirs would be vacuous by accident.
    let help = "list the kinds of message, as in `schemas: { OrderPlaced: { key: body.id } }`";
    place.ensure(!channel.schemas.is_empty(), "this channel has no schema", help)?;
    let schemas = (channel.schemas.iter())
        .map(|(name, it)| schema(name, it, place.at("schemas").member(name)).map(Arc::new))
        .collect::<Checked<_>>()?;
    Ok(Channel { name: name.into(), kind, ordering, schemas, place })
}

fn schema(name: &str, schema: &file::Schema, place: Place) -> Checked<Schema> {
    let mut aliases = HashMap::<Reference, Reference>::new();
    for (alias, field) in schema.aliases.iter() {
        let place = place.at("aliases").member(alias);
        let twice = aliases.insert(parsed(alias.parse(), &place)?, parsed(field.parse(), &place)?);
        place.ensure(twice.is_none(), "this alias is declared twice", "keep one of the two")?;
    }
    place.at("aliases").ensure(
        aliases.values().all(|field| aliases.get(field).is_none_or(|next| next == field)),
        "one alias stands for another",
        "let each stand for a real field",
    )?;
    let resolved = |fields, name| -> Checked<Vec<Reference>> {
        let fields = key(fields, &place.at(name))?.into_iter();
        Ok(fields.map(|field| aliases.get(&field).cloned().unwrap_or(field)).collect())
    };
    let (key, identity) = (resolved(&schema.key, "key")?, resolved(&schema.identity, "identity")?);
    Ok(Schema { name: name.into(), key, identity, aliases, place })
}
