//! A certificate authority of the test's own.

use std::fs;

use picket::config::Tls;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, SanType};
use tempfile::TempDir;

/// Has `ca.crt`, and `server` and `client` pairs. The server is 127.0.0.1 and `store.test`.
pub struct Pki {
    folder: TempDir,
    ca: CertifiedIssuer<'static, KeyPair>,
}

impl Pki {
    pub fn create() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let pki = Self { folder: super::open_folder(), ca };
        fs::write(pki.file("ca.crt"), pki.ca.pem()).unwrap();
        for name in ["server", "client"] {
            let names = ["127.0.0.1", "store.test"].map(String::from);
            pki.issue(name, CertificateParams::new(names).unwrap());
        }
        pki
    }

    /// One more pair, whose only name is a URI.
    pub fn issue_for_uri(&self, name: &str, uri: &str) {
        let mut params = CertificateParams::default();
        params.subject_alt_names.push(SanType::URI(uri.try_into().unwrap()));
        self.issue(name, params);
    }

    fn issue(&self, name: &str, mut params: CertificateParams) {
        params.distinguished_name.push(DnType::CommonName, name);
        let key = KeyPair::generate().unwrap();
        let certificate = params.signed_by(&key, &self.ca).unwrap();
        fs::write(self.file(&format!("{name}.crt")), certificate.pem()).unwrap();
        fs::write(self.file(&format!("{name}.key")), key.serialize_pem()).unwrap();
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
