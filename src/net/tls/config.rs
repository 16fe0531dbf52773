//! Builds rustls's client and server configs from the TLS settings.

use std::io;
use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, ServerConfig,
    SignatureScheme, SupportedProtocolVersion,
};

use super::Tls;
use super::stores::Store;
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
        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots(&trusted).into(), provider);
        builder.with_client_cert_verifier(verifier.build().map_err(error_at("truststore"))?)
    } else {
        builder.with_no_client_auth()
    };
    let path = tls.keystore.as_ref().ok_or("TLS needs a `keystore`").map_err(error_at("ssl"))?;
    let (chain, key) = identity(tls, path)?;
    builder.with_single_cert(chain, key).map_err(error_at("keystore"))
}

pub(super) fn client(tls: &Tls) -> Result<ClientConfig, SettingError> {
    let provider = provider(tls);
    let trusted = match trusted(tls)? {
        Some(trusted) => trusted,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let verifier = Verifier {
        roots: roots(&trusted),
        trusted,
        trusts_all: tls.trust_all_certs,
        checks_name: tls.verify_hostname,
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&versions(tls))
        .map_err(no_cipher_suite)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let Some(path) = &tls.keystore else { return Ok(builder.with_no_client_auth()) };
    let (chain, key) = identity(tls, path)?;
    builder.with_client_auth_cert(chain, key).map_err(error_at("keystore"))
}

/// Adds to a handshake error the setting that would fix it.
pub(super) fn with_remedy(error: io::Error) -> io::Error {
    use CertificateError::{NotValidForName, NotValidForNameContext, UnknownIssuer};
    let remedy = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {
            "`verify-hostname = false` skips this check alone, as Flume 1 does"
        }
        Some(Error::InvalidCertificate(UnknownIssuer)) => "add its issuer to the `truststore`",
        _ => return error,
    };
    io::Error::other(format!("{error}; {remedy}"))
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
) -> Result<(Certificates, PrivateKeyDer<'static>), SettingError> {
    let password = password(tls.keystore_password.as_ref());
    let store = Store::read(path, password).map_err(error_at("keystore"))?;
    let key = match &tls.keystore_key {
        Some(path) => Store::read(path, password).map_err(error_at("keystore-key"))?.key,
        None => store.key,
    };
    let missing = "found no private key; one in PEM must not be encrypted, and may be in a file \
                   of its own that `keystore-key` names";
    Ok((store.chain, key.ok_or(missing).map_err(error_at("keystore"))?))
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

fn roots(trusted: &Certificates) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().cloned());
    roots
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
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds quickly")]
    let mut provider = crypto::ring::default_provider();
    provider.cipher_suites.retain(|suite| {
        let name = suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_");
        allows(&name, &tls.include_cipher_suites, &tls.exclude_cipher_suites)
    });
    Arc::new(provider)
}

/// Checks a server as rustls does, except that the name can be left out and that, as in Java, a
/// certificate that is itself in the truststore needs no issuer.
#[derive(Debug)]
struct Verifier {
    trusted: Certificates,
    roots: RootCertStore,
    trusts_all: bool,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if !self.trusts_all {
            let parsed = ParsedCertificate::try_from(own)?;
            if !self.trusted.iter().any(|trusted| trusted == own) {
                let roots = &self.roots;
                let algorithms = self.algorithms.all;
                verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, algorithms)?;
            }
            if self.checks_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
