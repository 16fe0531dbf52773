//! Reads keys and certificates from PEM, PKCS#12 and JKS files.

use std::path::Path;

use p12_keystore::{KeyStoreEntry, Pkcs12ImportPolicy};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};

use crate::event::BoxError;

#[derive(Default)]
pub(crate) struct Store {
    /// The first private key.
    pub(crate) key: Option<PrivateKeyDer<'static>>,
    /// The certificate chain of `key`, leaf first.
    pub(crate) chain: Vec<CertificateDer<'static>>,
    /// The certificates that are trusted when the store is used as a truststore.
    pub(crate) trusted: Vec<CertificateDer<'static>>,
}

impl Store {
    pub(crate) fn read(path: &Path, password: &str) -> Result<Self, String> {
        let shown = path.display();
        let bytes = std::fs::read(path).map_err(|error| format!("cannot read {shown}: {error}"))?;
        let store = match *bytes {
            [0xFE, 0xED, 0xFE, 0xED, ..] => Self::jks(&bytes, password),
            [0x30, 0x80..=0x84, ..] => Self::pkcs12(&bytes, password),
            _ => return Self::pem(&bytes).map_err(|error| format!("{shown} is not PEM: {error}")),
        };
        store.map_err(|error| format!("cannot open {shown}; is the password right? ({error})"))
    }

    fn pem(text: &[u8]) -> Result<Self, pem::Error> {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        let chain: Vec<_> = CertificateDer::pem_slice_iter(text).collect::<Result<_, _>>()?;
        let key = PrivateKeyDer::pem_slice_iter(text).next().transpose()?;
        Ok(Self { key, trusted: chain.clone(), chain })
    }

    fn pkcs12(bytes: &[u8], password: &str) -> Result<Self, BoxError> {
        let file =
            p12_keystore::KeyStore::from_pkcs12(bytes, password, Pkcs12ImportPolicy::Relaxed)?;
        let mut store = Self::default();
        for (_, entry) in file.entries() {
            match entry {
                KeyStoreEntry::PrivateKeyChain(entry) => {
                    let chain = entry.certs().iter().map(|link| link.as_der().to_vec());
                    store.add_key(entry.key().as_der().to_vec(), chain);
                }
                KeyStoreEntry::Certificate(entry) => {
                    store.trusted.push(entry.as_der().to_vec().into());
                }
                _ => {}
            }
        }
        Ok(store)
    }

    fn jks(bytes: &[u8], password: &str) -> Result<Self, BoxError> {
        let mut file = jks::KeyStore::new();
        let mut store = Self::default();
        match file.load(bytes, password.as_bytes()) {
            // As in Java, certificates can be read without the password, which only protects their
            // integrity.
            Err(jks::KeyStoreError::InvalidDigest) if password.is_empty() => {}
            loaded => loaded?,
        }
        let mut aliases = file.aliases();
        aliases.sort();
        for alias in aliases {
            if file.is_private_key_entry(&alias) {
                let entry = file.get_private_key_entry(&alias, password.as_bytes())?;
                let chain = entry.certificate_chain.into_iter().map(|link| link.content);
                store.add_key(entry.private_key, chain);
            } else {
                let entry = file.get_trusted_certificate_entry(&alias)?;
                store.trusted.push(entry.certificate.content.into());
            }
        }
        Ok(store)
    }

    fn add_key(&mut self, pkcs8: Vec<u8>, chain: impl Iterator<Item = Vec<u8>>) {
        let chain: Vec<_> = chain.map(CertificateDer::from).collect();
        // Java trusts the certificate of a key in a truststore, and configs rely on that.
        self.trusted.extend(chain.first().cloned());
        if self.key.is_none() {
            self.key = Some(PrivatePkcs8KeyDer::from(pkcs8).into());
            self.chain = chain;
        }
    }
}
