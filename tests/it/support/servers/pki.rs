//! A certificate authority of the test's own.

use std::fs;

use picket::config::Tls;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

/// Has `ca.crt`, and `server` and `client` pairs. The server is 127.0.0.1 and `store.test`.
pub struct Pki {
    folder: TempDir,
}

impl Pki {
    pub fn create() -> Self {
        let pki = Self { folder: super::open_folder() };
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        fs::write(pki.file("ca.crt"), ca.pem()).unwrap();
        for name in ["server", "client"] {
            let mut params =
                CertificateParams::new(["127.0.0.1", "store.test"].map(String::from)).unwrap();
            params.distinguished_name.push(DnType::CommonName, name);
            let key = KeyPair::generate().unwrap();
            let certificate = params.signed_by(&key, &ca).unwrap();
            fs::write(pki.file(&format!("{name}.crt")), certificate.pem()).unwrap();
            fs::write(pki.file(&format!("{name}.key")), key.serialize_pem()).unwrap();
        }
        pki
    }

    pub fn file(&self, name: &str) -> String {
        super::text(&self.folder.path().join(name))
    }

    pub fn client(&self) -> Tls {
        let file = |name| Some(self.file(name).into());
        Tls {
            ca_file: file("ca.crt"),
            cert_file: file("client.crt"),
            key_file: file("client.key"),
            server_name: None,
        }
    }
}
