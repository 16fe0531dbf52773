//! The handlers behind [`Admin`].

use std::net::IpAddr;
use std::time::Duration;

use actix_web::http::StatusCode;
use actix_web::http::header::{self, ContentType};
use actix_web::http::uri::Authority;
use actix_web::web::{self, Data};
use actix_web::{HttpRequest, HttpResponse, HttpResponseBuilder, Resource, Scope};

use super::Admin;

/// How long the agent's thread has to answer a liveness check.
const LIVENESS_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) fn scope(admin: Admin, path: &str) -> Scope {
    web::scope(path)
        .app_data(Data::new(admin))
        .service(host_checked(&["", "/"], dashboard))
        .service(host_checked(&["/status"], |admin| ok().json(admin.agent().status())))
        .service(host_checked(&["/history"], |admin| ok().json(admin.history.series())))
        .service(web::resource("/metrics").get(metrics).head(metrics))
        .service(web::resource("/healthz").get(liveness).head(liveness))
        .service(web::resource("/readyz").get(readiness).head(readiness))
}

/// A page that is served only under allowed host names, because it shows error messages.
fn host_checked(paths: &[&str], page: fn(&Admin) -> HttpResponse) -> Resource {
    let handler = move |request: HttpRequest, admin: Data<Admin>| async move {
        if is_allowed(&request, &admin.hosts) {
            return page(&admin);
        }
        let message = "this host name is not allowed; use an IP address or localhost, \
                      or allow the name with --admin-host or Admin::allow_host\n";
        response(StatusCode::FORBIDDEN).body(message)
    };
    web::resource(paths.to_vec()).get(handler).head(handler)
}

/// Whether the request's host is an IP address or one of `hosts`. This does not use `connection_info`,
/// which trusts forwarding headers that any page's script can set.
fn is_allowed(request: &HttpRequest, hosts: &[String]) -> bool {
    let authority = match request.headers().get(header::HOST) {
        Some(host) => Authority::try_from(host.as_bytes()).ok(),
        None => request.uri().authority().cloned(),
    };
    authority.is_some_and(|authority| {
        let host = authority.host();
        host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || hosts.iter().any(|allowed| allowed.eq_ignore_ascii_case(host))
    })
}

fn dashboard(_: &Admin) -> HttpResponse {
    let nonce = format!("{:032x}", fastrand::u128(..));
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; img-src data:; \
         connect-src 'self'; base-uri 'none'; frame-ancestors 'self'; \
         require-trusted-types-for 'script'"
    );
    let page = format!(
        include_str!("dashboard/page.html"),
        nonce = nonce,
        style = include_str!("dashboard/style.css"),
        script = concat!(include_str!("dashboard/model.js"), include_str!("dashboard/view.js")),
    );
    let policy = (header::CONTENT_SECURITY_POLICY, policy);
    ok().insert_header(ContentType::html()).insert_header(policy).body(page)
}

async fn metrics(admin: Data<Admin>) -> HttpResponse {
    let text = admin.agent().status().to_prometheus();
    ok().content_type("text/plain; version=0.0.4; charset=utf-8").body(text)
}

async fn liveness(admin: Data<Admin>) -> HttpResponse {
    health_response(match tokio::time::timeout(LIVENESS_TIMEOUT, admin.agent().is_alive()).await {
        Ok(true) => String::new(),
        Ok(false) => "the agent has stopped\n".to_owned(),
        Err(_) => "the agent does not answer\n".to_owned(),
    })
}

async fn readiness(admin: Data<Admin>) -> HttpResponse {
    let status = admin.agent().status();
    health_response(status.unready().map(|it| format!("{it}: {}\n", it.health)).collect())
}

fn health_response(problems: String) -> HttpResponse {
    let (status, text) = if problems.is_empty() {
        (StatusCode::OK, "ok\n".to_owned())
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, problems)
    };
    response(status).insert_header(ContentType::plaintext()).body(text)
}

fn ok() -> HttpResponseBuilder {
    response(StatusCode::OK)
}

fn response(status: StatusCode) -> HttpResponseBuilder {
    let mut response = HttpResponse::build(status);
    response.insert_header((header::CACHE_CONTROL, "no-store"));
    response.insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"));
    response
}
