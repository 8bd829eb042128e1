//! Listening, and the limits that keep one bad client from disturbing another.

use std::fmt;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::BoxError;

use super::call::CALL_TIME;
use super::tls::Tls;
use super::{Front, connection};

const MOST_CONNECTIONS: usize = 128;

#[derive(Clone, Debug, PartialEq)]
pub enum Address {
    /// As `host:port`.
    Tcp(String),
    Unix(PathBuf),
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(path) = text.strip_prefix("unix://").or(text.strip_prefix("unix:")).filter(|path| !path.is_empty())
        {
            return Ok(Self::Unix(path.into()));
        }
        match text.rsplit_once(':').filter(|(host, port)| port.parse::<u16>().is_ok() && !host.contains('/')) {
            Some(("", port)) => Ok(Self::Tcp(format!("0.0.0.0:{port}"))),
            Some(_) => Ok(Self::Tcp(text.into())),
            None => Err("write it as host:port, :port or unix:///path".into()),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => formatter.write_str(address),
            Self::Unix(path) => write!(formatter, "unix://{}", path.display()),
        }
    }
}

impl Address {
    /// Whether only this host, or this pod, could connect.
    pub async fn is_local(&self) -> io::Result<bool> {
        let Self::Tcp(address) = self else { return Ok(true) };
        Ok(tokio::net::lookup_host(address).await?.all(|address| address.ip().is_loopback()))
    }
}

pub enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener, PathBuf),
}

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

impl Listener {
    pub async fn bind(address: &Address) -> io::Result<Self> {
        let path = match address {
            Address::Tcp(address) => return TcpListener::bind(address).await.map(Self::Tcp),
            Address::Unix(path) => path,
        };
        // A socket that a killed server left behind is replaced. A live one, or any other file, is not.
        let is_socket = std::fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket());
        let refused = |error: io::Error| error.kind() == ErrorKind::ConnectionRefused;
        if is_socket && std::os::unix::net::UnixStream::connect(path).is_err_and(refused) {
            std::fs::remove_file(path)?;
        }
        let listener = UnixListener::bind(path)?;
        std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o660))?;
        Ok(Self::Unix(listener, path.clone()))
    }

    /// With the port that the system chose, if 0 was asked for.
    pub fn address(&self) -> io::Result<Address> {
        match self {
            Self::Tcp(listener) => Ok(Address::Tcp(listener.local_addr()?.to_string())),
            Self::Unix(_, path) => Ok(Address::Unix(path.clone())),
        }
    }

    async fn accept(&self) -> io::Result<Box<dyn Stream>> {
        match self {
            Self::Tcp(listener) => {
                let (stream, _) = listener.accept().await?;
                stream.set_nodelay(true)?;
                Ok(Box::new(stream))
            }
            Self::Unix(listener, _) => Ok(Box::new(listener.accept().await?.0)),
        }
    }

    /// Gives each connection a task of its own, for ever. Those over the limit are closed at once.
    pub async fn run<F: Future<Output = Result<(), BoxError>> + Send + 'static>(
        self,
        connection: impl Fn(Box<dyn Stream>) -> F,
    ) {
        let places = Arc::new(Semaphore::new(MOST_CONNECTIONS));
        loop {
            let Ok(stream) = self.accept().await else {
                // Out of file descriptors, most likely.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let Ok(place) = places.clone().try_acquire_owned() else { continue };
            let served = connection(stream);
            tokio::spawn(async move {
                if let Err(error) = served.await {
                    tracing::debug!(%error, "a connection ended");
                }
                drop(place);
            });
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Self::Unix(_, path) = self {
            drop(std::fs::remove_file(path));
        }
    }
}

/// Serves until `stop`, and then lets the calls in progress end.
pub async fn serve(listener: Listener, tls: Option<Tls>, front: Arc<Front>, stop: impl Future<Output = ()>) {
    let (open, stopping, tls) = (TaskTracker::new(), CancellationToken::new(), tls.map(Arc::new));
    let serve = |stream| open.track_future(connection::serve(stream, tls.clone(), front.clone(), stopping.clone()));
    tokio::select! {
        () = listener.run(serve) => {}
        () = stop => {}
    }
    stopping.cancel();
    open.close();
    drop(timeout(CALL_TIME, open.wait()).await);
}
