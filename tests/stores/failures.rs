//! Servers of a real cluster that die or freeze, with the sink's default timeout.

use crate::hadoop::{Flow, SIMPLE, restart_datanode, servers};
use crate::servers::{unique_folder, variable};
use crate::site;
use crate::support::Site;

/// More than the cluster's blocks of 4 MiB hold.
const EVENTS_OVER_A_BLOCK: usize = 90_000;

fn service_site(settings: &str) -> (Site, String) {
    let (folder, conf) = (format!("/{}", unique_folder()), variable("HDFS_CONF_DIR"));
    let settings =
        format!("hdfs.path = {folder}\nhdfs.confDir = {conf}\nhdfs.retryInterval = 2\n{settings}");
    (site(&settings).and("a.channels.c.capacity = 200000"), folder)
}

#[test]
#[ignore = "needs HDFS"]
fn delivery_goes_on_without_a_dead_datanode() {
    let _turn = SIMPLE.take_turn();
    let (site, folder) = service_site("");
    let mut flow = Flow::start(&site);
    flow.deliver(1000);
    flow.send(20_000);
    servers("--kill datanode2");
    flow.deliver(1000);
    flow.deliver(EVENTS_OVER_A_BLOCK);
    flow.finish(&SIMPLE, &folder);

    // The NameNode offers the dead node for each of these files.
    let (site, folder) = service_site("hdfs.rollCount = 100");
    let mut flow = Flow::start(&site);
    flow.deliver(2000);
    flow.finish(&SIMPLE, &folder);
    restart_datanode("datanode2");
}

#[test]
#[ignore = "needs HDFS"]
fn delivery_goes_on_without_a_frozen_datanode() {
    let _turn = SIMPLE.take_turn();
    let (site, folder) = service_site("");
    let mut flow = Flow::start(&site);
    flow.deliver(1000);
    servers("--signal STOP datanode3");
    flow.deliver(1000);
    restart_datanode("datanode3");
    flow.deliver(1000);
    flow.finish(&SIMPLE, &folder);
}

#[test]
#[ignore = "needs HDFS"]
fn delivery_follows_a_failover_from_a_frozen_namenode_and_from_a_dead_one() {
    let _turn = SIMPLE.take_turn();
    let (site, folder) = service_site("");
    let mut flow = Flow::start(&site);
    flow.deliver(1000);
    flow.send(20_000);
    servers("--signal STOP namenode1");
    servers("--call hdfs_activate namenode2");
    flow.deliver(1000);

    let (fresh_site, fresh_folder) = service_site("");
    let mut fresh = Flow::start(&fresh_site);
    fresh.deliver(1000);

    servers("--kill namenode1");
    servers("--start namenode1");
    servers("--call wait_until hdfs_has_datanodes namenode1");
    flow.send(20_000);
    servers("--kill namenode2");
    servers("--call hdfs_activate namenode1");
    flow.deliver(1000);
    fresh.deliver(1000);
    flow.finish(&SIMPLE, &folder);
    fresh.finish(&SIMPLE, &fresh_folder);
    servers("--start namenode2");
    servers("--call wait_until hdfs_has_datanodes namenode2");
}
