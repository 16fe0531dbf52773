//! Builds rustls's client and server configs from the TLS settings.

use std::path::Path;
use std::sync::Arc;

use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::CertificateDer;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, Error, ServerConfig, SupportedProtocolVersion};

use super::Tls;
use super::certificate::Certificate;
use super::stores::Store;
use super::verifier::{ClientVerifier, ServerVerifier, Trust};
use crate::config::Validator;
use crate::net::Secret;

/// A config key, and what is wrong with its value.
#[derive(Debug, thiserror::Error)]
#[error("{0}: {1}")]
pub(super) struct SettingError(&'static str, String);

type Certificates = Vec<CertificateDer<'static>>;

fn error_at<E: ToString>(key: &'static str) -> impl Fn(E) -> SettingError {
    move |error| SettingError(key, error.to_string())
}

/// Reports stores that cannot be used. A missing file is not a config error: it may appear later,
/// and is retried when the agent runs.
pub(super) fn validate<T>(
    tls: &Tls,
    make: fn(&Tls) -> Result<T, SettingError>,
    validator: &mut Validator<'_>,
) {
    let mut files = [&tls.keystore, &tls.keystore_key, &tls.truststore].into_iter().flatten();
    if tls.ssl
        && files.all(|file| file.exists())
        && let Err(SettingError(key, message)) = make(tls)
    {
        validator.error(key, message);
    }
}

pub(super) fn server(tls: &Tls) -> Result<ServerConfig, SettingError> {
    let provider = provider(tls);
    let builder = ServerConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&versions(tls))
        .map_err(no_cipher_suite)?;
    let builder = if tls.client_auth {
        let trusted =
            trusted(tls)?.ok_or("this needs a `truststore`").map_err(error_at("client-auth"))?;
        let verifier = ClientVerifier::new(Trust::new(trusted, &provider), provider.clone());
        builder.with_client_cert_verifier(Arc::new(verifier.map_err(error_at("truststore"))?))
    } else {
        builder.with_no_client_auth()
    };
    let path = tls.keystore.as_ref().ok_or("TLS needs a `keystore`").map_err(error_at("ssl"))?;
    Ok(builder.with_cert_resolver(identity(tls, path, &provider)?))
}

pub(super) fn client(tls: &Tls) -> Result<ClientConfig, SettingError> {
    let provider = provider(tls);
    let trusted = match trusted(tls)? {
        Some(trusted) => trusted,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let verifier = ServerVerifier {
        trust: Trust::new(trusted, &provider),
        trusts_all: tls.trust_all_certs,
        checks_name: tls.verify_hostname,
    };
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&versions(tls))
        .map_err(no_cipher_suite)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let Some(path) = &tls.keystore else { return Ok(builder.with_no_client_auth()) };
    Ok(builder.with_client_cert_resolver(identity(tls, path, &provider)?))
}

fn no_cipher_suite(_: Error) -> SettingError {
    let message = "the settings leave no cipher suite of TLSv1.2 or TLSv1.3 that flumix has";
    SettingError("ssl", message.to_owned())
}

fn password(given: Option<&Secret>) -> &str {
    given.map_or("", |secret| &secret.0)
}

fn identity(
    tls: &Tls,
    path: &Path,
    provider: &CryptoProvider,
) -> Result<Arc<SingleCertAndKey>, SettingError> {
    let password = password(tls.keystore_password.as_ref());
    let store = Store::read(path, password).map_err(error_at("keystore"))?;
    let key = match &tls.keystore_key {
        Some(path) => Store::read(path, password).map_err(error_at("keystore-key"))?.key,
        None => store.key,
    };
    let missing = "found no private key; one in JKS must have the store's password, and one in \
                   PEM must not be encrypted, and may be in a file that `keystore-key` names";
    let key = key.ok_or(missing).map_err(error_at("keystore"))?;
    let unusable = |error| match error {
        Error::General(message) => SettingError("keystore", message),
        other => SettingError("keystore", other.to_string()),
    };
    let leaf = store.chain.first().ok_or("found no certificate").map_err(error_at("keystore"))?;
    let public_key = Certificate::parse(leaf).and_then(|leaf| leaf.key()).map_err(unusable)?;
    let key = provider.key_provider.load_private_key(key).map_err(unusable)?;
    // rustls makes this check too, but cannot read a certificate of version 1 for it.
    if key.public_key().is_some_and(|own| own != public_key) {
        return Err(SettingError("keystore", "the key is not that of the certificate".to_owned()));
    }
    Ok(Arc::new(CertifiedKey::new(store.chain, key).into()))
}

fn trusted(tls: &Tls) -> Result<Option<Certificates>, SettingError> {
    let Some(path) = &tls.truststore else { return Ok(None) };
    let password = password(tls.truststore_password.as_ref());
    let Store { trusted, .. } = Store::read(path, password).map_err(error_at("truststore"))?;
    if trusted.is_empty() {
        return Err(SettingError("truststore", format!("{} has no certificate", path.display())));
    }
    Ok(Some(trusted))
}

fn allows(name: &str, include: &[String], exclude: &[String]) -> bool {
    let is_in = |list: &[String]| {
        let mut names = list.iter().flat_map(|names| names.split(','));
        names.any(|listed| listed.trim().eq_ignore_ascii_case(name))
    };
    (include.is_empty() || is_in(include)) && !is_in(exclude)
}

fn versions(tls: &Tls) -> Vec<&'static SupportedProtocolVersion> {
    let all = [("TLSv1.3", &rustls::version::TLS13), ("TLSv1.2", &rustls::version::TLS12)];
    let allowed = |name| allows(name, &tls.include_protocols, &tls.exclude_protocols);
    all.into_iter().filter_map(|(name, version)| allowed(name).then_some(version)).collect()
}

fn provider(tls: &Tls) -> Arc<CryptoProvider> {
    let mut provider = crypto::aws_lc_rs::default_provider();
    provider.cipher_suites.retain(|suite| {
        let name = suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_");
        allows(&name, &tls.include_cipher_suites, &tls.exclude_cipher_suites)
    });
    Arc::new(provider)
}
