//! The counters as Flume's `-Dflume.monitoring.type=http` serves them.

use std::collections::BTreeMap;

use actix_web::http::Method;
use actix_web::http::header::ContentType;
use actix_web::{HttpRequest, HttpResponse, Route, web};

use crate::Agent;
use crate::lifecycle::{ComponentKind, ComponentStatus, LifecycleState};
use crate::metrics::{
    ACCEPTED, APPENDS_ACCEPTED, APPENDS_RECEIVED, BACKLOG, BACKUP_CHECKPOINT_ERRORS,
    BATCH_CALLS_ACCEPTED, BATCH_CALLS_RECEIVED, BATCHES_ACCEPTED, BATCHES_RECEIVED, CAPACITY,
    CHANNEL_READ_FAILURES, CHANNEL_WRITE_FAILURES, CHECKPOINT_ERRORS, CONNECTIONS_CLOSED,
    CONNECTIONS_CREATED, CONNECTIONS_FAILED, DELIVERED, DELIVERY_ATTEMPTS, EMPTY_BATCHES, ERRORS,
    FULL_BATCHES, Metric, OPEN_CONNECTIONS, PUT, PUT_ATTEMPTS, PUT_ERRORS, READ_FAILURES, RECEIVED,
    SHORT_BATCHES, TAKE_ATTEMPTS, TAKE_ERRORS, TAKEN, WRITE_FAILURES,
};

const SOURCE: &[Metric] = &[
    APPENDS_ACCEPTED,
    BATCHES_ACCEPTED,
    BATCHES_RECEIVED,
    APPENDS_RECEIVED,
    CHANNEL_WRITE_FAILURES,
    ACCEPTED,
    READ_FAILURES,
    RECEIVED,
    OPEN_CONNECTIONS,
];

const CHANNEL: &[Metric] = &[CAPACITY, BACKLOG, PUT_ATTEMPTS, PUT, TAKE_ATTEMPTS, TAKEN];

const FILE_CHANNEL: &[Metric] =
    &[BACKUP_CHECKPOINT_ERRORS, CHECKPOINT_ERRORS, PUT_ERRORS, TAKE_ERRORS];

const SINK: &[Metric] = &[
    FULL_BATCHES,
    EMPTY_BATCHES,
    SHORT_BATCHES,
    CHANNEL_READ_FAILURES,
    CONNECTIONS_CLOSED,
    CONNECTIONS_CREATED,
    CONNECTIONS_FAILED,
    DELIVERY_ATTEMPTS,
    DELIVERED,
    WRITE_FAILURES,
];

/// Flume's metrics port, to pass to `App::default_service`: counters at `/metrics`, and nothing else.
pub fn flume_metrics(agent: Agent) -> Route {
    web::to(move |request: HttpRequest| std::future::ready(respond(&request, &agent)))
}

fn respond(request: &HttpRequest, agent: &Agent) -> HttpResponse {
    if [Method::TRACE, Method::OPTIONS].contains(request.method()) {
        HttpResponse::Forbidden().finish()
    } else if request.path().eq_ignore_ascii_case("/metrics") {
        let status = agent.status();
        let groups: BTreeMap<_, _> = status.components.iter().map(group).collect();
        HttpResponse::Ok().content_type("application/json;charset=utf-8").json(groups)
    } else if request.path() == "/" {
        let link = "<a href=\"./metrics\">metrics</a>\n";
        HttpResponse::Ok().insert_header(ContentType::html()).body(link)
    } else {
        HttpResponse::NotFound().finish()
    }
}

/// A component's key and attributes. Every value is a string.
fn group(component: &ComponentStatus) -> (String, BTreeMap<&'static str, String>) {
    let kind = component.kind.to_string().to_uppercase();
    let is_file_channel = component.kind == ComponentKind::Channel && component.type_name == "file";
    let always = match component.kind {
        ComponentKind::Source => SOURCE,
        ComponentKind::Channel => CHANNEL,
        ComponentKind::Sink => SINK,
    };
    // Only Flume's metrics are shown, and only their names begin with a capital.
    let used = component.counters.keys().filter(|name| name.starts_with(char::is_uppercase));
    let always = always.iter().chain(FILE_CHANNEL.iter().filter(|_| is_file_channel));
    let names = always.map(|metric| metric.name()).chain(used.copied());
    let mut values: BTreeMap<_, _> =
        names.map(|name| (name, component.counter(name).to_string())).collect();
    let mut set = |name, value: &dyn ToString| values.insert(name, value.to_string());
    set("Type", &kind);
    set("StartTime", &component.started_at.unwrap_or(0));
    set("StopTime", &component.stopped_at.unwrap_or(0));
    if component.kind == ComponentKind::Source {
        set("GenericProcessingFail", &component.counter(ERRORS));
        // Flume counts an RPC source's calls here, and one batch of the processor may join several.
        for (batches, calls) in
            [(BATCHES_RECEIVED, BATCH_CALLS_RECEIVED), (BATCHES_ACCEPTED, BATCH_CALLS_ACCEPTED)]
        {
            if let Some(calls) = component.counters.get(calls.name()) {
                set(batches.name(), calls);
            }
        }
    } else if component.kind == ComponentKind::Channel {
        // The percentage is rounded, so that it is never printed with an exponent.
        set("ChannelFillPercentage", &format!("{:?}", (component.fill() * 1e5).round() / 1e3));
    }
    if is_file_channel {
        let open = component.state == LifecycleState::Start;
        set("Open", &open);
        set("Closed", &u8::from(!open));
        set("Unhealthy", &u8::from(component.fault.is_some()));
    }
    (format!("{kind}.{}", component.name), values)
}
