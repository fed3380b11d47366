//! Contexts: the tokens that name invocations.
//!
//! A token is the hex of this process's random id, a serial number, and a MAC of both. So a dead
//! context can be told from a forged or foreign one without remembering it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use dashmap::DashMap;
use http::HeaderValue;
use siphasher::sip128::SipHasher24;

use super::Invocation;
use crate::http::{Code, Refusal};
use crate::random;

type Token = [[u8; 8]; 4];

pub struct Contexts {
    issuer: [u8; 8],
    mac: SipHasher24,
    next_serial: AtomicU64,
    pub(super) live: DashMap<u64, Weak<Invocation>>,
}

impl Default for Contexts {
    fn default() -> Self {
        Self {
            issuer: random::bytes(),
            mac: SipHasher24::new_with_key(&random::bytes()),
            next_serial: AtomicU64::new(0),
            live: DashMap::new(),
        }
    }
}

impl Contexts {
    pub(super) fn new_serial(&self) -> u64 {
        self.next_serial.fetch_add(1, Relaxed)
    }

    pub fn token(&self, serial: u64) -> HeaderValue {
        let mac = self.mac_of(serial);
        let token: Token = [
            self.issuer,
            serial.to_be_bytes(),
            (mac as u64).to_le_bytes(),
            ((mac >> 64) as u64).to_le_bytes(),
        ];
        let mut text = [0; 2 * size_of::<Token>()];
        hex::encode_to_slice(token.as_flattened(), &mut text).expect("the sizes agree");
        let mut value = HeaderValue::from_bytes(&text).expect("hex is a header value");
        value.set_sensitive(true);
        value
    }

    /// The invocation that a token names. It may have ended.
    pub fn find(&self, text: &[u8]) -> Result<Arc<Invocation>, Refusal> {
        let serial = self.verify(text)?;
        let invocation = self.live.get(&serial).and_then(|live| live.upgrade());
        invocation.ok_or_else(|| {
            Code::Revoked.because(
                "This context's invocation has ended. Nothing was sent. Do not retry with it.",
            )
        })
    }

    fn verify(&self, text: &[u8]) -> Result<u64, Refusal> {
        let forged = || {
            Code::NoContext.because(
                "This context is not one that picket issued. Nothing was sent. Pass on the request's Picket-Context unchanged.",
            )
        };
        let mut token = Token::default();
        hex::decode_to_slice(text, token.as_flattened_mut()).map_err(|_| forged())?;
        let [issuer, serial, low, high] = token;
        if issuer != self.issuer {
            return Err(Code::NoContext.because(
                "This context comes from another sidecar, or from before this one restarted. Nothing was sent. \
                 A context is good only in the pod that got it.",
            ));
        }
        let serial = u64::from_be_bytes(serial);
        let mac = u128::from(u64::from_le_bytes(high)) << 64 | u128::from(u64::from_le_bytes(low));
        (mac == self.mac_of(serial)).then_some(serial).ok_or_else(forged)
    }

    fn mac_of(&self, serial: u64) -> u128 {
        self.mac.hash(&serial.to_be_bytes()).as_u128()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dead_foreign_and_forged_contexts_are_told_apart() {
        let (ours, theirs) = (Contexts::default(), Contexts::default());
        let refusal = |text: &[u8]| ours.find(text).err().unwrap();
        assert_eq!(refusal(ours.token(7).as_bytes()).code, Code::Revoked);
        assert!(refusal(theirs.token(7).as_bytes()).detail.contains("another sidecar"));
        assert!(refusal(b"guess").detail.contains("not one that picket issued"));
    }
}
