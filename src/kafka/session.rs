//! What each client has for its connections: its login, and why the latest one failed.

use parking_lot::Mutex;

use super::ClientSettings;
use super::kerberos::Kerberos;

pub(super) struct Session {
    kerberos: Option<Kerberos>,
    secrets: Vec<String>,
    /// Why there is no Kerberos ticket. It says more than the handshake's error that follows it.
    login_error: Mutex<Option<String>>,
    last_error: Mutex<Option<String>>,
}

impl Session {
    pub(super) fn new(settings: &ClientSettings) -> Self {
        Self {
            kerberos: settings.security.kerberos().cloned(),
            secrets: settings.secrets(),
            login_error: Mutex::default(),
            last_error: Mutex::default(),
        }
    }

    /// Prepares this thread to authenticate a new connection.
    pub(super) fn log_in(&self) {
        let error = self.kerberos.as_ref().and_then(|kerberos| kerberos.log_in().err());
        *self.login_error.lock() = error.map(|error| self.scrub(&error.to_string()));
    }

    /// Remembers an error as the latest, and gives it in a form that may be logged.
    pub(super) fn note_error(&self, reason: &str) -> String {
        self.last_error.lock().insert(self.scrub(reason)).clone()
    }

    /// Adds the latest error to `what`, as its likely cause.
    pub(super) fn explain(&self, what: &str) -> String {
        match self.login_error.lock().as_ref().or(self.last_error.lock().as_ref()) {
            Some(cause) => format!("{what}; the last error was: {cause}"),
            None => what.into(),
        }
    }

    /// Masks secrets and control characters. A message can quote a broker, which may in turn quote
    /// a password.
    pub(super) fn scrub(&self, message: &str) -> String {
        let hidden =
            self.secrets.iter().fold(message.to_owned(), |it, text| it.replace(text, "***"));
        hidden.replace(char::is_control, " ")
    }
}
