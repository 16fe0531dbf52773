//! A web service that turns the body of each `POST /events` into a line in a file.
//!
//! ```text
//! cargo run --example actix_web_ingest 8080 out
//! curl -d hello http://127.0.0.1:8080/events
//! ```

use actix_web::{App, HttpResponse, HttpServer, post, web};
use flumix::{Agent, BoxError, Event, EventSender, channel::Memory, sink::FileRoll, source::Input};

#[post("/events")]
async fn ingest(body: web::Bytes, events: web::Data<EventSender>) -> HttpResponse {
    // One request is one line, whatever line breaks its body has.
    let lines: Vec<_> =
        body.split(|byte| b"\r\n".contains(byte)).filter(|it| !it.is_empty()).collect();
    match events.send_safe(Event::new(lines.join(&b' '))).await {
        Ok(()) => HttpResponse::Ok().finish(),
        Err(error) => HttpResponse::ServiceUnavailable().body(error.to_string()),
    }
}

#[actix_web::main]
async fn main() -> Result<(), BoxError> {
    let [_, port, folder] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: actix_web_ingest PORT DIR".into());
    };
    let agent = Agent::builder()
        .source("web", Input::new(), "queue")
        .channel("queue", Memory::new())
        .sink("files", FileRoll::new(folder), "queue")
        .start()
        .await?;

    let events = web::Data::new(agent.sender("web")?);
    let server = HttpServer::new(move || App::new().app_data(events.clone()).service(ingest))
        .shutdown_timeout(5)
        .bind(("127.0.0.1", port.parse()?))?;
    println!("listening on http://{}/events", server.addrs()[0]);

    // actix-web ends this on SIGTERM, once its requests are answered.
    server.run().await?;
    println!("{}", agent.shutdown().await);
    Ok(())
}
