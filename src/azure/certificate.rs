//! The signed assertion of a certificate login. The SDK's own would bring in OpenSSL.

use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use p12_keystore::{KeyStore, Pkcs12ImportPolicy};
use ring::rand::SystemRandom;
use ring::signature::{RSA_PSS_SHA256, RsaKeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::json;

pub fn assertion(file: &[u8], password: &str, client: &str, audience: &str) -> Result<String, String> {
    let (key, chain) = if file.windows(10).any(|window| window == b"-----BEGIN") {
        from_pem(file)?
    } else {
        from_pkcs12(file, password)?
    };
    let key = match key {
        PrivateKeyDer::Pkcs1(key) => RsaKeyPair::from_der(key.secret_pkcs1_der()),
        other => RsaKeyPair::from_pkcs8(other.secret_der()),
    };
    let key = key.map_err(|_| "its key is not RSA of 2048 to 4096 bits; make a new certificate with such a key")?;
    // A chain may stand in any order, and the certificate that counts is the key's own.
    let public = key.public().as_ref();
    let own = |certificate: &Vec<u8>| certificate.windows(public.len()).any(|window| window == public);
    let (leaf, issuers): (Vec<_>, Vec<_>) = chain.into_iter().partition(own);
    let thumbprint =
        ring::digest::digest(&ring::digest::SHA256, leaf.first().ok_or("it has no certificate for its key; add that")?);
    let chain: Vec<String> = leaf.iter().chain(&issuers).map(|der| BASE64_STANDARD.encode(der)).collect();

    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let header =
        json!({"alg": "PS256", "typ": "JWT", "x5t#S256": BASE64_URL_SAFE_NO_PAD.encode(thumbprint), "x5c": chain});
    let id = format!("{:032x}", fastrand::u128(..));
    let claims = json!({"aud": audience, "iss": client, "sub": client, "jti": id, "nbf": now, "exp": now + 600});
    let signed = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let mut signature = vec![0; key.public().modulus_len()];
    key.sign(&RSA_PSS_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature)
        .map_err(|_| "its key cannot sign")?;
    Ok(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
}

type KeyAndChain = (PrivateKeyDer<'static>, Vec<Vec<u8>>);

fn from_pem(file: &[u8]) -> Result<KeyAndChain, &'static str> {
    let key = PrivateKeyDer::from_pem_slice(file)
        .map_err(|_| "it has no unencrypted private key; add one, or use a PKCS#12 file with aadClientCertPassword")?;
    Ok((key, CertificateDer::pem_slice_iter(file).flatten().map(|der| der.to_vec()).collect()))
}

fn from_pkcs12(file: &[u8], password: &str) -> Result<KeyAndChain, &'static str> {
    let store = KeyStore::from_pkcs12(file, password, Pkcs12ImportPolicy::Strict)
        .map_err(|_| "it is neither PEM nor a PKCS#12 file that aadClientCertPassword opens; check both")?;
    let (_, entry) = store.private_key_chain().ok_or("it has no private key; export the certificate with its key")?;
    let key = PrivateKeyDer::Pkcs8(entry.key().as_der().to_vec().into());
    Ok((key, entry.certs().iter().map(|certificate| certificate.as_der().to_vec()).collect()))
}
