//! The Java client's SASL settings.

use std::collections::BTreeMap;
use std::fs::File;

use super::jaas::{self, Login};
use super::kerberos::Kerberos;
use super::keys::{KeyProblem, ignore, refuse};
use crate::config::Validator;

const JAAS_FILE: &str = "java.security.auth.login.config";
const KRB5_FILE: &str = "java.security.krb5.conf";
const SERVICE: &str = "sasl.kerberos.service.name";

/// The login, which may come from several keys or from a JAAS file.
#[derive(Clone, Default)]
pub(super) struct Sasl {
    login: Option<Login>,
    /// Whether `sasl.jaas.config` is set, even if it is wrong.
    has_entry: bool,
}

impl Sasl {
    /// Gives librdkafka's value for a key that starts with `sasl.`, if it is to have one.
    pub(super) fn translate(
        &mut self,
        key: &str,
        value: &str,
    ) -> Result<Option<String>, KeyProblem> {
        match key {
            "sasl.mechanism" => match value.to_ascii_uppercase().as_str() {
                name @ ("GSSAPI" | "PLAIN" | "SCRAM-SHA-256" | "SCRAM-SHA-512") => {
                    Ok(Some(name.into()))
                }
                _ => refuse("the mechanisms are GSSAPI, PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512"),
            },
            "sasl.jaas.config" => {
                self.has_entry = true;
                self.login = Some(jaas::parse_entry(value).or_else(refuse)?);
                Ok(None)
            }
            "sasl.kerberos.kinit.cmd" | "sasl.kerberos.min.time.before.relogin" => {
                ignore("no `kinit` is run; a keytab gives new tickets as they are needed")
            }
            _ if ["sasl.kerberos.ticket.renew.", "sasl.login.refresh.", "sasl.login.retry."]
                .iter()
                .any(|prefix| key.starts_with(prefix)) =>
            {
                ignore("a login is renewed when a connection needs it")
            }
            _ => Ok(Some(value.into())),
        }
    }

    pub(super) fn kerberos(&self) -> Option<&Kerberos> {
        match &self.login {
            Some(Login::Kerberos { credentials, .. }) => Some(credentials),
            _ => None,
        }
    }

    /// Finds the login and puts it into `native`. An error is about `sasl.jaas.config`.
    pub(super) fn complete(
        &mut self,
        native: &mut BTreeMap<String, String>,
        validator: &Validator<'_>,
    ) -> Result<(), String> {
        if self.has_entry && self.login.is_none() {
            // The entry's own error has been reported.
            return Ok(());
        }
        self.login = self.login.take().or_else(|| native_login(native));
        if self.login.is_none() {
            self.login = validator.property(JAAS_FILE).map(jaas::read_file).transpose()?;
        }
        let mechanism = native.get("sasl.mechanism").map_or("GSSAPI", String::as_str);
        let missing = |what| {
            format!(
                "the mechanism {mechanism} needs {what}, here or in the file of `-D{JAAS_FILE}`"
            )
        };
        match (mechanism, &self.login) {
            ("GSSAPI", Some(Login::Kerberos { credentials, service })) => {
                check_krb5_file(validator)?;
                if let Kerberos::Keytab { principal, keytab } = credentials {
                    File::open(keytab).map_err(|it| format!("cannot read {keytab}: {it}"))?;
                    native.insert("sasl.kerberos.principal".into(), principal.clone());
                }
                if let Some(service) = service
                    && native.entry(SERVICE.into()).or_insert(service.clone()) != service
                {
                    return Err(format!("`serviceName` differs from `{SERVICE}`"));
                }
                // This keeps librdkafka from running `kinit`.
                native.insert("sasl.kerberos.min.time.before.relogin".into(), "0".into());
            }
            ("GSSAPI", _) => return Err(missing("a `Krb5LoginModule`")),
            (_, Some(Login::Password { username: Some(username), password: Some(password) })) => {
                native.insert("sasl.username".into(), username.clone());
                native.insert("sasl.password".into(), password.clone());
            }
            _ => return Err(missing("a user name and a password")),
        }
        Ok(())
    }
}

/// The login that librdkafka's own keys give.
fn native_login(native: &BTreeMap<String, String>) -> Option<Login> {
    let get = |key| native.get(key).cloned();
    if let Some(username) = get("sasl.username") {
        return Some(Login::Password { username: Some(username), password: get("sasl.password") });
    }
    let principal = get("sasl.kerberos.principal")?;
    let keytab = get("sasl.kerberos.keytab")?;
    Some(Login::Kerberos { credentials: Kerberos::Keytab { principal, keytab }, service: None })
}

/// MIT Kerberos finds its configuration through the environment alone, so Java's property must agree.
fn check_krb5_file(validator: &Validator<'_>) -> Result<(), String> {
    let Some(wanted) = validator.property(KRB5_FILE) else { return Ok(()) };
    let used = std::env::var("KRB5_CONFIG").unwrap_or_else(|_| "/etc/krb5.conf".into());
    if used.split(':').any(|path| path == wanted) {
        return Ok(());
    }
    Err(format!("Kerberos reads {used} and not `-D{KRB5_FILE}`; export KRB5_CONFIG={wanted}"))
}
