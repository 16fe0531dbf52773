//! Interceptors and selectors.

use crate::agent::Types;
use crate::config::Registry;
use crate::processor::interceptor::{self, Interceptor};
use crate::processor::selector::{LoadBalancing, Multiplexing, Replicating};

const INSTEAD_OF_JAVA: &str = "`type = exec` runs a step that is written in any language (see \
    docs/processing.md); these types do what custom interceptors often did: json_extractor, event_time, \
    json_filter, header_filter, tag, static, sample and rate_limit (see docs/recipes.md); a program \
    that embeds flumix can also register a Rust type by this name";

const REGEX_FILTER: &str = "org.apache.flume.interceptor.RegexFilteringInterceptor";
const REGEX_EXTRACTOR: &str = "org.apache.flume.interceptor.RegexExtractorInterceptor";
const SEARCH_REPLACE: &str = "org.apache.flume.interceptor.SearchAndReplaceInterceptor";

pub(super) fn register(types: &mut Types) {
    let interceptors = &mut types.interceptors;
    (interceptors.add_documented::<interceptor::Timestamp>("timestamp"))
        .class("org.apache.flume.interceptor.TimestampInterceptor");
    (interceptors.add_documented::<interceptor::Host>("host"))
        .class("org.apache.flume.interceptor.HostInterceptor");
    (interceptors.add_documented::<interceptor::Static>("static"))
        .class("org.apache.flume.interceptor.StaticInterceptor");
    (interceptors.add_documented::<interceptor::RemoveHeader>("remove_header"))
        .class("org.apache.flume.interceptor.RemoveHeaderInterceptor");
    (interceptors.add_documented::<interceptor::Uuid>("uuid"))
        .class("org.apache.flume.sink.solr.morphline.UUIDInterceptor");
    register_regexes(interceptors);
    interceptors.add_documented::<interceptor::JsonExtractor>("json_extractor");
    interceptors.add_documented::<interceptor::EventTime>("event_time");
    interceptors.add_documented::<interceptor::JsonFilter>("json_filter");
    interceptors.add_documented::<interceptor::HeaderFilter>("header_filter");
    interceptors.add_documented::<interceptor::Tag>("tag");
    interceptors.add_documented::<interceptor::Sample>("sample");
    interceptors.add_documented::<interceptor::RateLimit>("rate_limit");
    interceptors.add_documented::<interceptor::Exec>("exec");
    interceptors.unavailable(
        "morphline",
        &["org.apache.flume.sink.solr.morphline.MorphlineInterceptor"],
        "flumix runs no morphlines; see docs/recipes.md for what it does instead",
    );
    interceptors.hint_for_classes(INSTEAD_OF_JAVA);

    let selectors = &mut types.selectors;
    (selectors.add_documented::<Replicating>("replicating"))
        .class("org.apache.flume.channel.ReplicatingChannelSelector");
    (selectors.add_documented::<Multiplexing>("multiplexing"))
        .class("org.apache.flume.channel.MultiplexingChannelSelector");
    (selectors.add_documented::<LoadBalancing>("load_balancing"))
        .class("org.apache.flume.channel.LoadBalancingChannelSelector");
}

#[cfg(feature = "java-regex")]
fn register_regexes(interceptors: &mut Registry<Box<dyn Interceptor>>) {
    interceptors.add_documented::<interceptor::RegexFilter>("regex_filter").class(REGEX_FILTER);
    interceptors
        .add_documented::<interceptor::RegexExtractor>("regex_extractor")
        .class(REGEX_EXTRACTOR);
    interceptors
        .add_documented::<interceptor::SearchReplace>("search_replace")
        .class(SEARCH_REPLACE);
}

#[cfg(not(feature = "java-regex"))]
fn register_regexes(interceptors: &mut Registry<Box<dyn Interceptor>>) {
    for (name, class) in [
        ("regex_filter", REGEX_FILTER),
        ("regex_extractor", REGEX_EXTRACTOR),
        ("search_replace", SEARCH_REPLACE),
    ] {
        interceptors.unavailable(name, &[class], "this build lacks the `java-regex` feature");
    }
}
