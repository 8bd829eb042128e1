//! The cryptography behind TLS.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

/// rustls deprecates ring for having no post-quantum key exchange. We keep it because logins and
/// the Kubernetes client use it too, and it cross-compiles with a plain C compiler.
#[allow(deprecated)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
