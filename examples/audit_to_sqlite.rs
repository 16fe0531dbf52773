//! A web service that answers each `POST /events` once it is on disk. An actor writes it to SQLite
//! exactly once, even across SIGKILL. A malformed body becomes a dead letter.
//!
//! ```text
//! cargo run --example audit_to_sqlite 8080 audit
//! curl -d '{"n": 7}' http://127.0.0.1:8080/events
//! sqlite3 audit/audit.db 'SELECT n FROM events'
//! ```

use actix::prelude::*;
use actix_web::{App, HttpResponse, HttpServer, post, web};
use flumix::sink::{self, Record, Records};
use flumix::{Agent, BoxError, DeliveryError, Event, EventSender, channel::File, source::Input};
use rusqlite::Connection;

#[derive(serde::Deserialize)]
struct Audit {
    n: i64,
}

struct Writer(Connection);

impl Writer {
    fn open(folder: &str) -> Result<Self, BoxError> {
        let db = Connection::open(format!("{folder}/audit.db"))?;
        db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
        db.execute_batch("CREATE TABLE IF NOT EXISTS events (id TEXT PRIMARY KEY, n INTEGER)")?;
        Ok(Self(db))
    }

    fn insert(&mut self, records: Records<Audit>) -> rusqlite::Result<()> {
        let transaction = self.0.transaction()?;
        for Record { id, value, .. } in records {
            // An event that comes again after a crash has the same id.
            let row = (id.map(|id| id.to_string()), value.n);
            transaction.execute("INSERT OR IGNORE INTO events (id, n) VALUES (?, ?)", row)?;
        }
        transaction.commit()
    }
}

impl Actor for Writer {
    type Context = Context<Self>;
}

impl Handler<Records<Audit>> for Writer {
    type Result = Result<(), DeliveryError>;

    fn handle(&mut self, records: Records<Audit>, _: &mut Context<Self>) -> Self::Result {
        self.insert(records).map_err(DeliveryError::failed)
    }
}

#[post("/events")]
async fn audit(body: web::Bytes, events: web::Data<EventSender>) -> HttpResponse {
    match events.send(Event::new(body)).await {
        Ok(()) => HttpResponse::Ok().finish(),
        Err(error) => HttpResponse::ServiceUnavailable().body(error.to_string()),
    }
}

#[actix_web::main]
async fn main() -> Result<(), BoxError> {
    let [_, port, folder] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: audit_to_sqlite PORT DIR".into());
    };
    let db_folder = folder.clone();
    let writer = sink::typed_actor(move |_, _| Writer::open(&db_folder)).dedicated_thread();
    let agent = Agent::builder()
        .source("web", Input::new(), "queue")
        .channel("queue", File::new(format!("{folder}/queue")))
        .sink("sqlite", writer, "queue")
        .state_dir(format!("{folder}/state"))
        .start()
        .await?;

    let events = web::Data::new(agent.sender("web")?);
    let server = HttpServer::new(move || App::new().app_data(events.clone()).service(audit))
        .shutdown_timeout(5)
        .bind(("127.0.0.1", port.parse()?))?;
    println!("listening on http://{}/events", server.addrs()[0]);
    server.run().await?;
    println!("{}", agent.shutdown().await);
    Ok(())
}
