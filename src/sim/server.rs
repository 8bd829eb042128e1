//! The simulator on a loopback port, over TLS, for a server that runs as its own process.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;
use tower::BoxError;

use super::Sim;

/// A certificate authority that lives as long as this value.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> Result<Self, rcgen::Error> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "simulated authority");
        CertifiedIssuer::self_signed(params, KeyPair::generate()?).map(Self)
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A certificate for loopback, and its key, in PEM.
    pub fn issue(&self) -> Result<(String, String), rcgen::Error> {
        let key = KeyPair::generate()?;
        let certificate = CertificateParams::new(["127.0.0.1".into(), "localhost".into()])?.signed_by(&key, &self.0)?;
        Ok((certificate.pem(), key.serialize_pem()))
    }
}

/// It stops listening when dropped.
pub struct Served {
    /// As `https://127.0.0.1:port`.
    pub origin: String,
    /// The certificate that a client must trust, in PEM.
    pub root: String,
    _task: AbortOnDropHandle<()>,
}

impl Sim {
    pub async fn serve(&self) -> Result<Served, BoxError> {
        let authority = Authority::new()?;
        let (certificate, key) = authority.issue()?;
        let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes())?];
        #[allow(deprecated, reason = "ring is the only provider that is compiled in")]
        let config = rustls::ServerConfig::builder()
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::from_pem_slice(key.as_bytes())?)?;
        let (acceptor, sim) = (TlsAcceptor::from(Arc::new(config)), self.clone());
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let origin = format!("https://{}", listener.local_addr()?);
        let task = tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(sim.clone().converse(acceptor.clone(), stream));
            }
        });
        Ok(Served { origin, root: authority.pem(), _task: AbortOnDropHandle::new(task) })
    }

    async fn converse(self, acceptor: TlsAcceptor, stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let service = hyper::service::service_fn(|request| self.clone().exchange(request));
        let stream = TokioIo::new(acceptor.accept(stream).await?);
        hyper::server::conn::http1::Builder::new().serve_connection(stream, service).await.map_err(io::Error::other)
    }

    async fn exchange(self, request: http::Request<Incoming>) -> io::Result<http::Response<Full<Bytes>>> {
        let (head, body) = request.into_parts();
        let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
        Ok(self.handle(http::Request::from_parts(head, body)).await?.map(Full::new))
    }
}
