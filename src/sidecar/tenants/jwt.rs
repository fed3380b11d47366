//! Bearer tokens, checked against keys from a file or a JWKS URL.

use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use dashmap::DashMap;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{DecodingKey, Validation};
use parking_lot::RwLock;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::{only, unauthenticated};
use crate::clock::Moment;
use crate::config::JwtKeys;
use crate::http::{Body, Code, Refusal, Unguarded, Upstream};

/// Keys are read again this often, so that a withdrawn one stops working.
const REFRESH: Duration = Duration::from_secs(60);
/// An unknown key asks for a read at once, but bad tokens must not flood the issuer.
const EARLIEST_REFRESH: Duration = Duration::from_secs(1);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_DOCUMENT: usize = 1024 * 1024;
const TOKENS_REMEMBERED: usize = 1024;
/// For an issuer whose clock is ahead. Expiry gets none.
const NOT_BEFORE_LEEWAY_SECONDS: u64 = 30;

pub struct Verifier {
    source: JwtKeys,
    issuer: String,
    audience: String,
    claim: String,
    keys: RwLock<Arc<Keys>>,
    last_read: Mutex<Option<Moment>>,
}

#[derive(Default)]
struct Keys {
    document: Bytes,
    by_id: Vec<(Option<String>, DecodingKey)>,
    /// Checking a signature costs more than all the rest of a request.
    verified: DashMap<String, Claims>,
}

#[derive(Clone)]
struct Claims {
    identity: String,
    expires: f64,
}

impl Verifier {
    /// A bad file stops the start. A URL may be down, and is tried until it answers.
    pub fn start(
        source: JwtKeys,
        issuer: String,
        audience: String,
        claim: String,
    ) -> anyhow::Result<Arc<Self>> {
        let keys = match &source {
            JwtKeys::File(file) => (|| Keys::parse(std::fs::read(file)?.into()))()
                .with_context(|| format!("cannot use the keys in {}", file.display()))?,
            JwtKeys::Url { .. } => Keys::default(),
        };
        let verifier = Arc::new(Self {
            source,
            issuer,
            audience,
            claim,
            keys: RwLock::new(keys.into()),
            last_read: Mutex::default(),
        });
        tokio::spawn(Self::keep_fresh(Arc::downgrade(&verifier)));
        Ok(verifier)
    }

    pub async fn identity(&self, headers: &HeaderMap) -> Result<String, Refusal> {
        let value =
            only(headers, &AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let bearer = value.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let token = bearer
            .ok_or_else(|| unauthenticated("it needs one `Authorization: Bearer` header"))?
            .1
            .trim();
        let mut claims = self.verify(token)?;
        if claims.is_none() {
            self.refresh().await;
            claims = self.verify(token)?;
        }
        match claims {
            Some(claims) if claims.expires > unix_seconds() => Ok(claims.identity),
            Some(_) => Err(unauthenticated(EXPIRED)),
            None if self.keys.read().document.is_empty() => {
                Err(Code::Unreachable.because("Picket cannot fetch the keys that check tokens; its log says why. Nothing ran. Retry."))
            }
            None => Err(unauthenticated("no known key signed the token")),
        }
    }

    /// `None` if no key signed it.
    fn verify(&self, token: &str) -> Result<Option<Claims>, Refusal> {
        let keys = self.keys.read().clone();
        if let Some(claims) = keys.verified.get(token) {
            return Ok(Some(claims.clone()));
        }
        let header = jsonwebtoken::decode_header(token)
            .map_err(|_| unauthenticated("the token is not a signed JWT"))?;
        let mut rules = Validation::new(header.alg);
        rules.set_issuer(&[&self.issuer]);
        rules.set_audience(&[&self.audience]);
        rules.set_required_spec_claims(&["exp", "iss", "aud"]);
        (rules.validate_nbf, rules.leeway) = (true, NOT_BEFORE_LEEWAY_SECONDS);
        for (_, key) in keys
            .by_id
            .iter()
            .filter(|(id, _)| id.is_none() || header.kid.is_none() || *id == header.kid)
        {
            let cause = match jsonwebtoken::decode::<Value>(token, key, &rules)
                .map_err(|error| error.into_kind())
            {
                Ok(decoded) => return self.remember(&keys, token, &decoded.claims).map(Some),
                Err(ErrorKind::ExpiredSignature) => EXPIRED.to_owned(),
                Err(ErrorKind::ImmatureSignature) => "the token is not valid yet".to_owned(),
                Err(ErrorKind::InvalidIssuer) => "the token has another issuer".to_owned(),
                Err(ErrorKind::InvalidAudience) => "the token is for another audience".to_owned(),
                Err(ErrorKind::MissingRequiredClaim(claim)) => {
                    format!("the token lacks the claim `{claim}`")
                }
                Err(_) => continue,
            };
            return Err(unauthenticated(&cause));
        }
        Ok(None)
    }

    fn remember(&self, keys: &Keys, token: &str, all: &Value) -> Result<Claims, Refusal> {
        let identity = match &all[&self.claim] {
            Value::String(text) => text.clone(),
            Value::Number(number) => number.to_string(),
            _ => {
                return Err(unauthenticated(&format!(
                    "the token lacks the claim `{}`",
                    self.claim
                )));
            }
        };
        let claims = Claims { identity, expires: all["exp"].as_f64().unwrap_or_default() };
        if keys.verified.len() >= TOKENS_REMEMBERED {
            keys.verified.clear();
        }
        keys.verified.insert(token.to_owned(), claims.clone());
        Ok(claims)
    }

    async fn keep_fresh(verifier: Weak<Self>) {
        while let Some(verifier) = verifier.upgrade() {
            verifier.refresh().await;
            sleep(REFRESH).await;
        }
    }

    async fn refresh(&self) {
        let mut last_read = self.last_read.lock().await;
        if last_read.is_some_and(|at| Moment::now() - at < EARLIEST_REFRESH) {
            return;
        }
        // Also before the read, since a caller who hangs up cancels it.
        *last_read = Some(Moment::now());
        let document =
            timeout(FETCH_TIMEOUT, self.read()).await.context("no answer within 5 s").flatten();
        *last_read = Some(Moment::now());
        if document.as_ref().is_ok_and(|document| *document == self.keys.read().document) {
            return;
        }
        match document.and_then(Keys::parse) {
            Ok(keys) => *self.keys.write() = keys.into(),
            Err(error) => tracing::warn!(
                "cannot read the keys of tenants.jwt, and keeps those read before: {error:#}"
            ),
        }
    }

    async fn read(&self) -> anyhow::Result<Bytes> {
        match &self.source {
            JwtKeys::File(file) => Ok(tokio::fs::read(file).await?.into()),
            JwtKeys::Url { origin, path, tls } => {
                let request = http::Request::get(path).body(Body::default())?;
                let mut response = Upstream::new(origin.clone(), tls.as_ref())?
                    .forward(request, Unguarded)
                    .await?;
                ensure!(response.status().is_success(), "{origin} answered {}", response.status());
                Ok(response.body_mut().buffer(MAX_DOCUMENT).await?)
            }
        }
    }
}

const EXPIRED: &str = "the token has expired";

impl Keys {
    fn parse(document: Bytes) -> anyhow::Result<Self> {
        let by_id = if document.trim_ascii_start().starts_with(b"{") {
            let set: Value = serde_json::from_slice(&document)?;
            // A set may hold keys of kinds and for uses that are no concern of picket's.
            let keys = set["keys"]
                .as_array()
                .context("it is JSON with no `keys`, and so no JWKS document")?
                .iter()
                .filter_map(|key| serde_json::from_value::<Jwk>(key.clone()).ok());
            let signing =
                keys.filter(|key| key.common.public_key_use != Some(PublicKeyUse::Encryption));
            signing
                .filter_map(|key| {
                    Some((key.common.key_id.clone(), DecodingKey::from_jwk(&key).ok()?))
                })
                .collect()
        } else {
            let key =
                [DecodingKey::from_rsa_pem, DecodingKey::from_ec_pem, DecodingKey::from_ed_pem]
                    .iter()
                    .find_map(|read| read(&document).ok());
            vec![(
                None,
                key.ok_or(anyhow!(
                    "it is neither a JWKS document nor an RSA, EC or Ed25519 public key in PEM"
                ))?,
            )]
        };
        Ok(Self { document, by_id, verified: DashMap::new() })
    }
}

fn unix_seconds() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}
