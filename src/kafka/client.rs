//! Creates librdkafka's clients.

use std::ffi::{CString, c_int, c_void};
use std::time::Duration;

use rdkafka::bindings::{rd_kafka_brokers_add, rd_kafka_conf, rd_kafka_conf_set_socket_cb};
use rdkafka::client::Client;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, ClientContext};

use super::ClientSettings;
use super::session::Session;
use super::trust::TrustAnchors;
use crate::event::BoxError;

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// Creates a producer or a consumer, whose client `inner` gives. The stores are read now, so that it
/// gets renewed certificates.
pub(super) fn create<T, C>(
    settings: &ClientSettings,
    context: C,
    inner: fn(&T) -> &Client<C>,
) -> Result<T, BoxError>
where
    T: FromClientConfigAndContext<C>,
    C: ClientContext + AsRef<Session>,
{
    let mut native = settings.native.clone();
    native.extend(settings.security.read_stores()?);
    let _anchors = TrustAnchors::replace_pem(&mut native)?;
    // A Kerberos client gets its brokers last, so that it cannot connect before it can log in.
    let late_brokers =
        settings.security.kerberos().and_then(|_| native.remove("bootstrap.servers"));
    let is_verbose = native.contains_key("debug");
    let mut config = ClientConfig::from_iter(native);
    config.set_log_level(if is_verbose {
        RDKafkaLogLevel::Debug
    } else {
        RDKafkaLogLevel::Warning
    });
    let created = config.create_with_context(context)?;
    if let Some(brokers) = late_brokers {
        let brokers = CString::new(brokers)?;
        let client = inner(&created).native_ptr();
        // SAFETY: the client is alive, and copies the list. The `rdkafka` crate offers no way to set
        // this callback earlier. librdkafka reads it only to connect, which no thread does while there
        // is no broker.
        unsafe {
            rd_kafka_conf_set_socket_cb(rd_kafka_conf(client).cast_mut(), Some(open_socket::<C>));
            rd_kafka_brokers_add(client, brokers.as_ptr());
        }
    }
    Ok(created)
}

/// Runs before each connection, on the thread that then authenticates it.
unsafe extern "C" fn open_socket<C: AsRef<Session>>(
    domain: c_int,
    kind: c_int,
    protocol: c_int,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the `rdkafka` crate makes the client's context its opaque pointer, and drops the context
    // after the client's threads have ended. `socket` takes no pointer.
    unsafe {
        (*context.cast::<C>()).as_ref().log_in();
        libc::socket(domain, kind | libc::SOCK_CLOEXEC, protocol)
    }
}

/// Logs in and asks for the list of brokers. It joins no group, and names no topic.
pub(super) fn probe(mut settings: ClientSettings) -> Result<String, BoxError> {
    settings.native.remove("group.id");
    let client: BaseConsumer<_> = create(&settings, Session::new(&settings), Consumer::client)?;
    match client.fetch_metadata(None, PROBE_TIMEOUT) {
        Ok(cluster) => {
            Ok(format!("the cluster answers, and has {} brokers", cluster.brokers().len()))
        }
        Err(error) => {
            // Polling serves the errors that say why.
            while client.poll(Duration::from_millis(10)).is_some() {}
            Err(client.context().explain(&error.to_string()).into())
        }
    }
}

impl ClientContext for Session {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(Code::AllBrokersDown) {
            self.note_error(reason);
        }
    }
}

impl ConsumerContext for Session {}

impl AsRef<Session> for Session {
    fn as_ref(&self) -> &Session {
        self
    }
}
