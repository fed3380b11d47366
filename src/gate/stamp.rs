//! Reading the stamp off a request.

use http::{HeaderMap, HeaderValue};

use crate::config::{Config, LeaseConfig};
use crate::fence::{Fence, shard_name};
use crate::http::headers::{self, FENCE, SHARD, TENANT};
use crate::http::{Code, Refusal};

pub struct Stamp {
    pub fence: Fence,
    pub shard: u32,
    pub tenant: Option<HeaderValue>,
}

/// The stamps that one lease's members make.
pub struct Stamps {
    /// `SERVICE/LEASE/`.
    prefix: String,
    shards: u32,
}

impl Stamps {
    pub fn new(config: &Config, lease: &LeaseConfig) -> Self {
        let mut prefix = shard_name(&config.service, &lease.name, 0);
        prefix.pop();
        Self { prefix, shards: lease.shards }
    }

    /// Leaves the stamp in place, and removes all else that only picket may set.
    pub fn read(&self, headers: &mut HeaderMap) -> Result<Option<Stamp>, Refusal> {
        let (mut found, mut suspect) = ([None; 3], false);
        for (name, value) in &*headers {
            let place = match name.as_str() {
                "picket-fence" => &mut found[0],
                "picket-shard" => &mut found[1],
                "picket-tenant" => &mut found[2],
                other => {
                    suspect |= other.starts_with("picket") || other == "baggage";
                    continue;
                }
            };
            if place.replace(value).is_some() {
                return Err(malformed(&format!("{name} is given twice")));
            }
        }
        let [fence, shard, tenant] = found;
        let Some(fence) = fence else {
            if suspect || shard.or(tenant).is_some() {
                headers::remove_stamps(headers);
            }
            return Ok(None);
        };
        let fence = fence.to_str().unwrap_or_default().parse::<Fence>();
        let stamp = Stamp {
            fence: fence.map_err(|error| malformed(&error.to_string()))?,
            shard: self.shard(shard)?,
            tenant: tenant.cloned(),
        };
        if suspect {
            let kept = found.map(|value| value.cloned());
            headers::remove_stamps(headers);
            let kept = [FENCE, SHARD, TENANT].into_iter().zip(kept);
            headers.extend(kept.filter_map(|(name, value)| Some((name, value?))));
        }
        Ok(Some(stamp))
    }

    fn shard(&self, name: Option<&HeaderValue>) -> Result<u32, Refusal> {
        let Self { prefix, shards } = self;
        let Some(name) = name else {
            return (*shards == 1).then_some(0).ok_or_else(|| malformed("Picket-Shard is missing"));
        };
        let number = name.to_str().ok().and_then(|name| name.strip_prefix(prefix));
        number.and_then(crate::fence::plain_number).filter(|it| it < shards).ok_or_else(|| {
            Code::WrongShard.because(format!(
                "This gate serves the shards {prefix}0 to {prefix}{}, and Picket-Shard names none of them. \
                 The request was not sent. Give the gate and the sidecars the same service and leases.",
                shards - 1
            ))
        })
    }
}

fn malformed(cause: &str) -> Refusal {
    Code::BadRequest.because(format!(
        "The stamp is malformed: {cause}. The request was not sent. Leave stamping to the sidecar."
    ))
}
