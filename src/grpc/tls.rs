//! Mutual TLS, from files that may be replaced while we run.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

const FLAGS: [&str; 3] = ["--cert", "--key-cert", "--ca-cert"];

type Contents = [Vec<u8>; 3];

pub struct Tls {
    /// In the order of [`FLAGS`].
    paths: [PathBuf; 3],
    /// What the files last held, and the last settings that worked.
    current: Mutex<(Result<Contents, String>, TlsAcceptor)>,
}

impl Tls {
    pub fn new(cert: PathBuf, key: PathBuf, ca: PathBuf) -> Result<Self, String> {
        let paths = [cert, key, ca];
        let contents = read(&paths)?;
        let acceptor = build(&contents)?;
        Ok(Self { paths, current: Mutex::new((Ok(contents), acceptor)) })
    }

    /// Connections are rare, so each one looks at the files. Half-written ones change nothing.
    pub fn acceptor(&self) -> TlsAcceptor {
        let contents = read(&self.paths);
        let mut current = self.current.lock();
        if contents != current.0 {
            match contents.as_ref().map_err(String::clone).and_then(build) {
                Ok(acceptor) => {
                    tracing::info!("reloaded the TLS certificates");
                    current.1 = acceptor;
                }
                Err(error) => tracing::warn!(error, "keeping the TLS certificates that were loaded before"),
            }
            current.0 = contents;
        }
        current.1.clone()
    }
}

fn read(paths: &[PathBuf; 3]) -> Result<Contents, String> {
    let one = |at: usize| {
        std::fs::read(&paths[at])
            .map_err(|error| format!("{}: cannot read {}: {error}; check the path", FLAGS[at], paths[at].display()))
    };
    Ok([one(0)?, one(1)?, one(2)?])
}

fn certificates(flag: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    let found = CertificateDer::pem_slice_iter(without_mark(pem)).collect::<Result<Vec<_>, _>>();
    found.ok().filter(|all| !all.is_empty()).ok_or_else(|| format!("{flag} holds no certificate; give a PEM file"))
}

fn without_mark(pem: &[u8]) -> &[u8] {
    pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem)
}

fn build([cert, key, ca]: &Contents) -> Result<TlsAcceptor, String> {
    let chain = certificates("--cert", cert)?;
    // The parser's own error can quote the file.
    let key = PrivateKeyDer::from_pem_slice(without_mark(key))
        .map_err(|_| "--key-cert holds no private key; give an unencrypted PEM file")?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates("--ca-cert", ca)?);
    let clients =
        WebPkiClientVerifier::builder_with_provider(roots.into(), crate::crypto::provider()).build().map_err(
            |error| format!("--ca-cert is not usable ({error}); give the CA that signs the autoscaler's certificate"),
        )?;
    let mut config = ServerConfig::builder_with_provider(crate::crypto::provider())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_client_cert_verifier(clients).with_single_cert(chain, key))
        .map_err(|error| {
            format!("--cert and --key-cert are not usable ({error}); give a certificate and its own key")
        })?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(Arc::new(config).into())
}
