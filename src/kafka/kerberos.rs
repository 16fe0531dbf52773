//! Kerberos tickets for Kafka's connections.
//!
//! By itself, librdkafka runs `kinit` into the user's one ticket cache, so that two components or two
//! agents would replace each other's identity. But MIT Kerberos lets each thread choose its cache, and
//! librdkafka makes each connection on a thread of that client alone. So before it connects, the thread
//! chooses a cache in memory, which is filled from the keytab once half of its ticket's life is over.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;
use std::sync::LazyLock;

use libloading::Library;

use crate::event::BoxError;

/// Where the tickets come from.
#[derive(Clone)]
pub(super) enum Kerberos {
    Keytab {
        principal: String,
        keytab: String,
    },
    /// A cache that another program keeps fresh, or else the user's default one.
    TicketCache(Option<String>),
}

impl Kerberos {
    /// Makes this thread's next GSSAPI handshake use these credentials. It may wait for the KDC.
    pub(super) fn log_in(&self) -> Result<(), BoxError> {
        match self {
            Self::TicketCache(None) => Ok(()),
            Self::TicketCache(Some(cache)) => gssapi()?.use_cache(&CString::new(&**cache)?),
            Self::Keytab { principal, keytab } => {
                let cache = CString::new(format!("MEMORY:flumix-kafka {principal} {keytab}"))?;
                gssapi()?.use_cache(&cache)?;
                gssapi()?.refresh(&cache, principal, &CString::new(&**keytab)?).map_err(|cause| {
                    let cause = explain(cause.to_string());
                    format!("cannot log in as {principal} with the keytab {keytab}: {cause}").into()
                })
            }
        }
    }
}

/// Rewords the messages of MIT Kerberos that do not point to the keytab when it is at fault.
fn explain(message: String) -> String {
    if message.contains("No credentials cache found") {
        "it has no key for that principal; `klist -k` lists those that it has".into()
    } else if message.contains("Decrypt integrity check failed") {
        "its key for that principal is out of date; export a new keytab".into()
    } else {
        message
    }
}

/// The library is loaded at run time, as Cyrus SASL loads it, so that only Kerberos users need it.
fn gssapi() -> Result<&'static Gssapi, BoxError> {
    static LOADED: LazyLock<Result<Gssapi, libloading::Error>> = LazyLock::new(Gssapi::load);
    LOADED.as_ref().map_err(|error| format!("MIT Kerberos is not installed: {error}").into())
}

const KRB5_MECHANISM: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02";
const GSS_C_INITIATE: c_int = 1;
const GSS_C_GSS_CODE: c_int = 1;
const GSS_C_MECH_CODE: c_int = 2;

type Handle = *mut c_void;

/// `gss_buffer_desc` and `gss_OID_set_desc`.
#[repr(C)]
struct Array<T>(usize, *const T);

/// `gss_OID_desc` and `gss_key_value_set_desc`.
#[repr(C)]
struct ShortArray<T>(u32, *const T);

/// The functions of `gssapi.h` and its extensions. Each takes a place for its minor status first, and
/// returns its major status, which is 0 for success.
struct Gssapi {
    ccache_name: unsafe extern "C" fn(&mut u32, *const c_char, *mut *const c_char) -> u32,
    import_name: unsafe extern "C" fn(&mut u32, &Array<u8>, Handle, &mut Handle) -> u32,
    acquire_cred_from: unsafe extern "C" fn(
        &mut u32,
        Handle,
        u32,
        &Array<ShortArray<u8>>,
        c_int,
        &ShortArray<[*const c_char; 2]>,
        &mut Handle,
        *mut Handle,
        &mut u32,
    ) -> u32,
    display_status:
        unsafe extern "C" fn(&mut u32, u32, c_int, Handle, &mut u32, &mut Array<u8>) -> u32,
    release_name: unsafe extern "C" fn(&mut u32, &mut Handle) -> u32,
    release_cred: unsafe extern "C" fn(&mut u32, &mut Handle) -> u32,
    release_buffer: unsafe extern "C" fn(&mut u32, &mut Array<u8>) -> u32,
    _library: Library,
}

impl Gssapi {
    fn load() -> Result<Self, libloading::Error> {
        // SAFETY: the library is made to be loaded at run time, each field has the signature of its
        // function, and `_library` keeps the functions mapped.
        unsafe {
            let library = Library::new("libgssapi_krb5.so.2")?;
            Ok(Self {
                ccache_name: *library.get("gss_krb5_ccache_name")?,
                import_name: *library.get("gss_import_name")?,
                acquire_cred_from: *library.get("gss_acquire_cred_from")?,
                display_status: *library.get("gss_display_status")?,
                release_name: *library.get("gss_release_name")?,
                release_cred: *library.get("gss_release_cred")?,
                release_buffer: *library.get("gss_release_buffer")?,
                _library: library,
            })
        }
    }

    /// Sets the default ticket cache of this thread.
    fn use_cache(&self, cache: &CStr) -> Result<(), BoxError> {
        let mut minor = 0;
        // SAFETY: the name is copied, and the place for the previous name may be null.
        let major = unsafe { (self.ccache_name)(&mut minor, cache.as_ptr(), ptr::null_mut()) };
        self.check(major, minor)
    }

    /// Gets a ticket into `cache`, unless it holds a fresh one.
    fn refresh(&self, cache: &CStr, principal: &str, keytab: &CStr) -> Result<(), BoxError> {
        let mechanism = ShortArray(KRB5_MECHANISM.len() as u32, KRB5_MECHANISM.as_ptr());
        let store = [[c"ccache", cache], [c"client_keytab", keytab]].map(|it| it.map(CStr::as_ptr));
        let mut minor = 0;
        let mut name = ptr::null_mut();
        let mut credentials = ptr::null_mut();
        // SAFETY: each array has the length that it states and outlives the calls. The two handles are
        // released once, which is allowed while they are null.
        unsafe {
            let text = Array(principal.len(), principal.as_ptr());
            let mut major = (self.import_name)(&mut minor, &text, ptr::null_mut(), &mut name);
            if major == 0 {
                major = (self.acquire_cred_from)(
                    &mut minor,
                    name,
                    0,
                    &Array(1, &mechanism),
                    GSS_C_INITIATE,
                    &ShortArray(store.len() as u32, store.as_ptr()),
                    &mut credentials,
                    ptr::null_mut(),
                    &mut 0,
                );
            }
            let outcome = self.check(major, minor);
            (self.release_cred)(&mut 0, &mut credentials);
            (self.release_name)(&mut 0, &mut name);
            outcome
        }
    }

    fn check(&self, major: u32, minor: u32) -> Result<(), BoxError> {
        let (status, kind) = match (major, minor) {
            (0, _) => return Ok(()),
            (_, 0) => (major, GSS_C_GSS_CODE),
            _ => (minor, GSS_C_MECH_CODE),
        };
        let mut text = Array(0, ptr::null());
        // SAFETY: the library fills `text` with that many bytes, which are copied before their release.
        unsafe {
            (self.display_status)(&mut 0, status, kind, ptr::null_mut(), &mut 0, &mut text);
            if text.1.is_null() {
                return Err(format!("GSSAPI status {major:#x}").into());
            }
            let message = String::from_utf8_lossy(std::slice::from_raw_parts(text.1, text.0));
            let message = message.into_owned();
            (self.release_buffer)(&mut 0, &mut text);
            Err(message.into())
        }
    }
}
