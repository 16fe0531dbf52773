//! Each order gets its customer's country from another actor, before it is stored.

use std::collections::HashMap;
use std::time::Duration;

use actix::prelude::*;
use flumix::interceptor::{JsonExtractor, Step, StepError};
use flumix::{Agent, BoxError, Event, Route, channel::Memory, sink::Stdout, source::Input};
use serde_json::{Value, json};

/// An actor of the application's, which knows nothing of flumix.
struct Customers(HashMap<&'static str, &'static str>);

impl Actor for Customers {
    type Context = Context<Self>;
}

#[derive(Message)]
#[rtype(result = "Option<&'static str>")]
struct CountryOf(String);

impl Handler<CountryOf> for Customers {
    type Result = Option<&'static str>;

    fn handle(&mut self, CountryOf(customer): CountryOf, _: &mut Context<Self>) -> Self::Result {
        self.0.get(&*customer).copied()
    }
}

#[actix::main]
async fn main() -> Result<(), BoxError> {
    let customers = Customers(HashMap::from([("ada", "GB"), ("grace", "US")])).start();

    let add_country = Step::each(async move |event: Event| {
        // A rejected event becomes a dead letter, and the rest go on.
        let mut order: Value = event.parse_json().map_err(StepError::rejected)?;
        let customer = event.header("customer").ok_or(StepError::rejected("no customer"))?;
        // Any other error is an outage: the source waits, and the event is tried again.
        order["country"] = customers.send(CountryOf(customer.to_owned())).await?.into();
        Ok(Event::json(&order)?)
    });
    let route = Route::to(["queue"])
        .intercept(JsonExtractor::new("customer", "customer"))
        .intercept(add_country.concurrency(32).timeout(Duration::from_secs(2)));

    let state = tempfile::tempdir()?;
    let agent = Agent::builder()
        .source("orders", Input::new(), route)
        .channel("queue", Memory::new())
        .sink("out", Stdout::new(), "queue")
        .state_dir(state.path())
        .start()
        .await?;

    let orders = agent.sender("orders")?;
    for order in [json!({"customer": "ada"}), json!({}), json!({"customer": "grace"})] {
        orders.send(Event::json(&order)?).await?;
    }
    println!("{}", agent.shutdown().await);
    Ok(())
}
