//! TLS settings, under Flume's key names.

#![cfg_attr(not(feature = "tls"), allow(dead_code, reason = "the settings are still read"))]

#[cfg(feature = "tls")]
mod certificate;
#[cfg(feature = "tls")]
mod config;
#[cfg(feature = "tls")]
mod remedy;
#[cfg(feature = "tls")]
pub(super) mod stores;
#[cfg(feature = "tls")]
mod verifier;

use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Secret, Stream};
use crate::config::Validator;
use crate::event::BoxError;

/// How a source or a sink uses TLS. Stores are PEM, PKCS#12 or JKS files.
///
/// A store, password or list that is not set comes from Flume's global setting: a property such as
/// `-Djavax.net.ssl.trustStore`, or else a variable such as `FLUME_SSL_TRUSTSTORE_PATH`.
///
/// ```
/// use flumix::net::Tls;
///
/// let server = Tls::new().keystore("collector.p12", "changeit");
/// let client = Tls::new().truststore("ca.pem", "");
/// ```
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Tls {
    /// Uses TLS.
    #[serde(default, alias = "enableSSL")]
    pub(crate) ssl: bool,
    /// The file with this end's certificates and private key. A server needs it, and a client
    /// shows it when asked. If unset, a server uses the global one.
    keystore: Option<PathBuf>,
    /// The password of the keystore and its key.
    #[serde(alias = "keystorePassword")]
    keystore_password: Option<Secret>,
    /// A PEM file with the private key, if a PEM keystore has only the certificates.
    keystore_key: Option<PathBuf>,
    /// No effect: the file shows its type.
    #[serde(rename = "keystore-type")]
    _keystore_type: Option<String>,
    /// The file with the certificates to trust. If unset, the global one, and then for a client
    /// those of the system.
    truststore: Option<PathBuf>,
    /// The password of the truststore.
    truststore_password: Option<Secret>,
    /// No effect: the file shows its type.
    #[serde(rename = "truststore-type")]
    _truststore_type: Option<String>,
    /// A server lets in only clients with a certificate that the truststore vouches for.
    #[serde(default)]
    client_auth: bool,
    /// A client checks that the certificate names the host that it dialled.
    #[serde(default = "yes")]
    verify_hostname: bool,
    /// A client accepts any certificate, so anyone on the path can read and change the events.
    #[serde(default)]
    trust_all_certs: bool,
    /// The versions to allow, of `TLSv1.2` and `TLSv1.3`. If unset, both.
    #[serde(default)]
    include_protocols: Vec<String>,
    /// The versions to forbid.
    #[serde(default, alias = "excludeProtocols")]
    exclude_protocols: Vec<String>,
    /// The cipher suites to allow, by their Java names. If unset, all that flumix has.
    #[serde(default)]
    include_cipher_suites: Vec<String>,
    /// The cipher suites to forbid.
    #[serde(default)]
    exclude_cipher_suites: Vec<String>,
}

fn yes() -> bool {
    true
}

impl Tls {
    /// TLS that trusts the system's certificates.
    #[expect(clippy::new_without_default, reason = "a config's default is no TLS")]
    pub fn new() -> Self {
        crate::config::defaults(&[("ssl", "true")])
    }

    /// Sets the file with this end's certificates and key. PEM has no password.
    #[must_use]
    pub fn keystore(self, path: impl Into<PathBuf>, password: impl Into<String>) -> Self {
        let keystore_password = Some(Secret(password.into()));
        Self { keystore: Some(path.into()), keystore_password, ..self }
    }

    /// Sets the PEM file with the private key, if the keystore has only the certificates.
    #[must_use]
    pub fn key(self, path: impl Into<PathBuf>) -> Self {
        Self { keystore_key: Some(path.into()), ..self }
    }

    /// Sets the file with the certificates to trust. PEM has no password.
    #[must_use]
    pub fn truststore(self, path: impl Into<PathBuf>, password: impl Into<String>) -> Self {
        let truststore_password = Some(Secret(password.into()));
        Self { truststore: Some(path.into()), truststore_password, ..self }
    }

    /// Sets whether a server demands a certificate that the truststore vouches for.
    #[must_use]
    pub fn client_auth(self, client_auth: bool) -> Self {
        Self { client_auth, ..self }
    }

    /// Sets whether a client checks the name in the certificate. By default it does.
    #[must_use]
    pub fn verify_hostname(self, verify_hostname: bool) -> Self {
        Self { verify_hostname, ..self }
    }

    /// Reads the stores, and makes a server's TLS config from them.
    pub(super) fn acceptor(&self) -> Result<Acceptor, BoxError> {
        Ok(Acceptor {
            read_at: self.changed_at(),
            #[cfg(feature = "tls")]
            config: self.ssl.then(|| config::server(self)).transpose()?.map(Into::into),
        })
    }

    /// Reads the stores again if they have changed. After an error the old ones go on serving.
    pub(super) fn renew(&self, acceptor: &mut Acceptor) -> Result<(), BoxError> {
        let changed_at = self.changed_at();
        if std::mem::replace(&mut acceptor.read_at, changed_at) != changed_at {
            *acceptor = self.acceptor()?;
        }
        Ok(())
    }

    fn changed_at(&self) -> [Option<SystemTime>; 3] {
        [&self.keystore, &self.keystore_key, &self.truststore]
            .map(|path| path.as_ref().filter(|_| self.ssl)?.metadata().ok()?.modified().ok())
    }

    /// Reads the stores, and makes a client's TLS config from them.
    pub(super) fn connector(&self) -> Result<Connector, BoxError> {
        Ok(Connector {
            #[cfg(feature = "tls")]
            config: self.ssl.then(|| config::client(self)).transpose()?.map(Into::into),
        })
    }

    /// Validates a server's settings, and completes them with the global ones.
    pub(super) fn for_server(&self, validator: &mut Validator<'_>) -> Self {
        self.validate(validator);
        let mut tls = self.with_globals(validator);
        let keystore = global(validator, "javax.net.ssl.keyStore", "KEYSTORE_PATH");
        tls.keystore = tls.keystore.or(keystore.map(PathBuf::from));
        #[cfg(feature = "tls")]
        config::validate(&tls, config::server, validator);
        if tls.ssl {
            let tried = tls.clone();
            validator.probe("ssl", move || tried.acceptor().map(|_| "the stores load".to_owned()));
        }
        tls
    }

    /// Validates a client's settings, and completes them with the global ones.
    pub(super) fn for_client(&self, validator: &mut Validator<'_>) -> Self {
        self.validate(validator);
        let tls = self.with_globals(validator);
        #[cfg(feature = "tls")]
        config::validate(&tls, config::client, validator);
        tls
    }

    fn with_globals(&self, validator: &Validator<'_>) -> Self {
        let mut tls = self.clone();
        let store = |name, variable| global(validator, &format!("javax.net.ssl.{name}"), variable);
        tls.truststore = tls.truststore.or(store("trustStore", "TRUSTSTORE_PATH").map(Into::into));
        for (password, name, variable) in [
            (&mut tls.keystore_password, "keyStorePassword", "KEYSTORE_PASSWORD"),
            (&mut tls.truststore_password, "trustStorePassword", "TRUSTSTORE_PASSWORD"),
        ] {
            *password = password.take().or(store(name, variable).map(Secret));
        }
        for (list, name) in [
            (&mut tls.include_protocols, "include.protocols"),
            (&mut tls.exclude_protocols, "exclude.protocols"),
            (&mut tls.include_cipher_suites, "include.cipherSuites"),
            (&mut tls.exclude_cipher_suites, "exclude.cipherSuites"),
        ] {
            if list.is_empty() {
                let variable = name.replace('.', "_").to_ascii_uppercase();
                list.extend(global(validator, &format!("flume.ssl.{name}"), &variable));
            }
        }
        tls
    }

    fn validate(&self, validator: &mut Validator<'_>) {
        if self.ssl && cfg!(not(feature = "tls")) {
            validator.error("ssl", "this build lacks the `tls` feature");
        } else if !self.ssl && self.client_auth {
            validator.error("client-auth", "this needs TLS").help("set `ssl = true`");
        } else if !self.ssl && (self.keystore.is_some() || self.truststore.is_some()) {
            let key = if self.keystore.is_some() { "keystore" } else { "truststore" };
            validator
                .switched_off(key, &["ssl", "enableSSL"], "TLS is off, so events travel in clear")
                .help("set `ssl = true`");
        }
    }
}

/// A `-D` property, or else the variable `FLUME_SSL_{variable}`. An empty one is not set.
pub(crate) fn global(validator: &Validator<'_>, property: &str, variable: &str) -> Option<String> {
    let given = validator.property(property).map(str::to_owned);
    let inherited = std::env::var(format!("FLUME_SSL_{variable}")).ok();
    given.into_iter().chain(inherited).find(|value| !value.is_empty())
}

/// A server's TLS, if it has any.
#[derive(Clone)]
pub(super) struct Acceptor {
    /// The modification time of each store when it was read.
    read_at: [Option<SystemTime>; 3],
    #[cfg(feature = "tls")]
    config: Option<std::sync::Arc<rustls::ServerConfig>>,
}

impl Acceptor {
    pub(super) async fn accept(&self, stream: Stream) -> io::Result<Stream> {
        #[cfg(feature = "tls")]
        if let Some(config) = self.config.clone() {
            let secured = tokio_rustls::TlsAcceptor::from(config).accept(stream).await;
            return Ok(Box::new(secured.map_err(remedy::with_remedy)?));
        }
        Ok(stream)
    }
}

/// A client's TLS, if it has any.
#[derive(Clone)]
pub(super) struct Connector {
    #[cfg(feature = "tls")]
    config: Option<std::sync::Arc<rustls::ClientConfig>>,
}

impl Connector {
    #[cfg_attr(not(feature = "tls"), expect(unused_variables))]
    pub(super) async fn connect(&self, host: &str, stream: Stream) -> io::Result<Stream> {
        #[cfg(feature = "tls")]
        if let Some(config) = self.config.clone() {
            let name = host.to_owned().try_into().map_err(io::Error::other)?;
            let secured = tokio_rustls::TlsConnector::from(config).connect(name, stream).await;
            return Ok(Box::new(secured.map_err(remedy::with_remedy)?));
        }
        Ok(stream)
    }
}
