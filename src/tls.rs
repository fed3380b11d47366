//! The `tls` block of the config, turned into rustls settings that follow renewed files.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use crate::config::Tls;

type Build<T> = Box<dyn Fn() -> anyhow::Result<T> + Send + Sync>;

/// A value that is built from files, and built again when one of them changes.
pub struct Reloading<T> {
    files: Vec<PathBuf>,
    build: Build<T>,
    current: Mutex<(Vec<Option<SystemTime>>, Arc<T>)>,
}

impl<T> Reloading<T> {
    pub fn new(
        files: Vec<PathBuf>,
        build: impl Fn() -> anyhow::Result<T> + Send + Sync + 'static,
    ) -> anyhow::Result<Self> {
        let current = Mutex::new((modified(&files), Arc::new(build()?)));
        Ok(Self { files, build: Box::new(build), current })
    }

    /// Looks at the files, so call it for each connection and not for each request.
    pub fn get(&self) -> Arc<T> {
        let modified = modified(&self.files);
        let mut current = self.current.lock();
        if current.0 != modified {
            current.0 = modified;
            match (self.build)() {
                Ok(value) => current.1 = Arc::new(value),
                // A key and its certificate are seldom replaced in the same instant.
                Err(error) => tracing::warn!("keeping the files loaded earlier: {error:#}"),
            }
        }
        current.1.clone()
    }
}

fn modified(files: &[PathBuf]) -> Vec<Option<SystemTime>> {
    files.iter().map(|file| file.metadata().and_then(|meta| meta.modified()).ok()).collect()
}

/// Trusts `ca_file`, or else the system's roots.
pub fn client(tls: &Tls, alpn: &'static [&'static str]) -> anyhow::Result<Reloading<ClientConfig>> {
    let tls = tls.clone();
    Reloading::new(files(&tls), move || {
        let roots = tls.ca_file.as_deref().map_or_else(system_roots, roots)?;
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let mut config = match identity(&tls)? {
            Some((chain, key)) => builder.with_client_auth_cert(chain, key).context(MISMATCH)?,
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = protocols(alpn);
        Ok(config)
    })
}

/// Demands a client certificate where there is a `ca_file`.
pub fn server(tls: &Tls) -> anyhow::Result<Reloading<ServerConfig>> {
    let tls = tls.clone();
    Reloading::new(files(&tls), move || {
        let verifier = match &tls.ca_file {
            Some(file) => {
                WebPkiClientVerifier::builder_with_provider(roots(file)?.into(), provider())
                    .build()?
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let (chain, key) = identity(&tls)?.context("listen.tls needs cert_file and key_file")?;
        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier);
        let mut config = builder.with_single_cert(chain, key).context(MISMATCH)?;
        config.alpn_protocols = protocols(&["h2", "http/1.1"]);
        Ok(config)
    })
}

/// The name that the certificate of `host` must bear.
pub fn server_name(tls: &Tls, host: &str) -> anyhow::Result<ServerName<'static>> {
    let name = tls.server_name.as_deref().unwrap_or(host);
    ServerName::try_from(name.to_owned())
        .with_context(|| format!("{name:?} is no TLS server name; set tls.server_name"))
}

const MISMATCH: &str = "tls.key_file does not go with tls.cert_file";

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but is small and quick to build"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn protocols(alpn: &[&str]) -> Vec<Vec<u8>> {
    alpn.iter().map(|name| name.as_bytes().to_vec()).collect()
}

fn files(tls: &Tls) -> Vec<PathBuf> {
    [&tls.ca_file, &tls.cert_file, &tls.key_file].into_iter().flatten().cloned().collect()
}

fn identity(
    tls: &Tls,
) -> anyhow::Result<Option<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)>> {
    let (Some(cert_file), Some(key_file)) = (&tls.cert_file, &tls.key_file) else {
        return Ok(None);
    };
    let key = PrivateKeyDer::from_pem_file(key_file)
        .with_context(|| format!("cannot read a PEM private key from {}", key_file.display()))?;
    Ok(Some((certificates(cert_file)?, key)))
}

fn certificates(file: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let chain: Vec<_> = CertificateDer::pem_file_iter(file)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read PEM certificates from {}", file.display()))?;
    ensure!(!chain.is_empty(), "{} holds no PEM certificate", file.display());
    Ok(chain)
}

fn roots(file: &Path) -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(file)? {
        roots.add(certificate).with_context(|| format!("bad certificate in {}", file.display()))?;
    }
    Ok(roots)
}

fn system_roots() -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    ensure!(!roots.is_empty(), "this system has no root certificates; set tls.ca_file");
    Ok(roots)
}
