//! Who the sink is to a cluster.

use std::env;
use std::fs::File;

use crate::event::BoxError;
use crate::host;
use crate::sink::hdfs::Hdfs;
use crate::storage::PathContext;

pub(super) struct Identity {
    /// GSSAPI takes tickets with the keytab, and takes new ones as they grow old.
    pub(super) kerberos: Option<Kerberos>,
    pub(super) proxy_user: Option<String>,
}

pub(super) struct Kerberos {
    pub(super) principal: String,
    pub(super) keytab: String,
}

impl Identity {
    pub(super) fn new(settings: &Hdfs) -> Result<Self, BoxError> {
        let mut kerberos = None;
        if let Some((principal, keytab)) = settings.kerberos_principal().zip(settings.keytab()) {
            // GSSAPI would say only that it has no credentials.
            File::open(keytab).cannot("read the keytab", keytab)?;
            let host = format!("/{}", host::fqdn().to_lowercase());
            let principal = principal.replacen("/_HOST", &host, 1);
            kerberos = Some(Kerberos { principal, keytab: keytab.to_string_lossy().into() });
        }
        Ok(Self { kerberos, proxy_user: settings.proxy_user().map(String::from) })
    }

    /// The name of the user's home folder.
    pub(super) fn user(&self) -> Option<String> {
        let principal = self.kerberos.as_ref().and_then(|it| it.principal.split(['/', '@']).next());
        (self.proxy_user.as_deref().or(principal).map(String::from))
            .or_else(|| env::var("HADOOP_USER_NAME").or_else(|_| env::var("USER")).ok())
    }
}
