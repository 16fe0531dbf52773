//! The dashboard in a browser.

use crate::support::{Site, prefixed};
use crate::{Watched, assert_has};

/// The document after its script has run.
fn render(agent: &Watched) -> String {
    let mut chromium = agent.site.program("chromium");
    chromium.args(
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
         --disable-component-update --disable-sync --user-data-dir=profile \
         --virtual-time-budget=3000 --dump-dom"
            .split_whitespace(),
    );
    chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    let page = agent.site.spawn(chromium.arg(format!("http://{}/", agent.admin))).wait().stdout;
    page[page.find("<header>").unwrap()..page.find("<footer>").unwrap()].to_owned()
}

#[test]
#[ignore = "needs chromium"]
fn a_stalled_sink_is_the_headline_and_names_stay_text() {
    let settings = "type = exec\ncommand = sleep 600\nchannel = c";
    let site = Site::with_source("type = seq").and("a.sinks = <img/src>");
    let agent = Watched::start(site.and(&prefixed("a.sinks.<img/src>.", settings)));
    agent.wait_for_metric(r#"flumix_healthy{kind="source",name="r",type="seq"} 0"#);
    let page = render(&agent);
    assert_has(&page, ">Sink &lt;img/src&gt; is stalled</h1>");
    assert_has(&page, "None of its sinks is taking events.");
    assert_eq!((page.matches("<article").count(), page.matches("<path").count()), (3, 2));
    assert!(!page.contains("<img"), "{page}");
}

#[test]
#[ignore = "needs chromium"]
fn three_hundred_components_are_all_drawn() {
    let names = Vec::from_iter((0..100).map(|number| format!("n{number}")));
    let flow = |name: &String| {
        format!(
            "a.sources.{name}.type = seq\na.sources.{name}.totalEvents = 7\n\
             a.sources.{name}.channels = {name}\na.channels.{name}.type = memory\n\
             a.sinks.{name}.type = null\na.sinks.{name}.channel = {name}\n"
        )
    };
    let lists =
        ["sources", "channels", "sinks"].map(|kind| format!("a.{kind} = {}\n", names.join(" ")));
    let agent =
        Watched::start(Site::new(&(lists.concat() + &String::from_iter(names.iter().map(flow)))));
    let page = render(&agent);
    assert_eq!(page.matches(">7 delivered<").count(), 100);
    assert_eq!((page.matches("<article").count(), page.matches("<path").count()), (300, 200));
}
