//! A real cluster that demands Kerberos, and privacy for RPC and for data transfer.

use std::process::Command;
use std::time::{Duration, Instant};

use crate::hadoop::{Flow, SECURE, restart_datanode, servers};
use crate::servers::{output_of, unique_folder, variable};
use crate::support::{Site, prefixed, wait_until};
use crate::{lines, site};

/// A site whose sink logs in as a new principal, whose tickets last a minute. Its keytab is for
/// `name` with this host in place of `_HOST`.
fn secure_site(name: &str, folder: &str, settings: &str) -> Site {
    let host = String::from_utf8(output_of(Command::new("hostname").arg("-f"))).unwrap();
    let site = site(&format!("hdfs.path = {folder}\nhdfs.retryInterval = 2"));
    let keytab = site.path("keytab").display().to_string();
    let principal = name.replace("_HOST", &host.trim().to_lowercase());
    servers(&format!("--call kdc_add {keytab} {principal} -maxlife 1m"));
    let (conf, realm) = (variable("SECURE_HDFS_CONF_DIR"), variable("KRB5_REALM"));
    let settings = format!(
        "hdfs.confDir = {conf}\nhdfs.kerberosPrincipal = {name}@{realm}\n\
         hdfs.kerberosKeytab = {keytab}\n{settings}"
    );
    site.and(&prefixed("a.sinks.k.", &settings))
}

fn owner(folder: &str) -> String {
    String::from_utf8(SECURE.shell(&format!("-stat %u {folder}/*"))).unwrap().trim().into()
}

/// How many tickets for the NameNode the KDC has given to `user`.
fn tickets_of(user: &str) -> usize {
    let log = std::fs::read_to_string(variable("SERVERS_DIR") + "/kdc.log").unwrap();
    let is_ticket = |line: &&str| line.contains("ISSUE") && line.contains(" for hdfs/");
    log.lines().filter(is_ticket).filter(|line| line.contains(user)).count()
}

#[test]
#[ignore = "needs HDFS with Kerberos"]
fn delivery_goes_on_over_new_connections_after_the_ticket_has_expired() {
    let _turn = SECURE.take_turn();
    let user = unique_folder();
    let folder = format!("/open/{user}");
    let site = secure_site(&format!("{user}/_HOST"), &folder, "hdfs.rollCount = 1000");
    let mut flow = Flow::start(&site);
    flow.deliver(1000);
    // The ticket's minute, and the ten seconds by which clocks may differ.
    let expiry = Instant::now() + Duration::from_secs(72);
    wait_until("the file is finished", || !SECURE.listing(&folder)[0].0.ends_with(".tmp"));
    // A connection outlives its ticket, so this ends it.
    servers("--kill secure_namenode");
    servers("--start secure_namenode");
    servers("--call wait_until secure_hdfs_has_datanodes");
    std::thread::sleep(expiry.saturating_duration_since(Instant::now()));
    let tickets = tickets_of(&user);
    flow.deliver(1000);
    assert!(tickets_of(&user) > tickets);
    flow.finish(&SECURE, &folder);
    assert_eq!(owner(&folder), format!("{user}\n{user}"));
}

#[test]
#[ignore = "needs HDFS with Kerberos"]
fn new_blocks_avoid_a_dead_datanode_here_too() {
    let _turn = SECURE.take_turn();
    let folder = format!("/open/{}", unique_folder());
    let settings = "hdfs.rollCount = 100\nhdfs.proxyUser = alice";
    let site = secure_site(&format!("flume/{}", unique_folder()), &folder, settings);
    servers("--kill secure_datanode1");
    let mut flow = Flow::start(&site);
    flow.deliver(1000);
    flow.finish(&SECURE, &folder);
    restart_datanode("secure_datanode1");
}

#[test]
#[ignore = "needs HDFS with Kerberos"]
fn a_proxy_user_owns_the_files_if_the_cluster_allows_it() {
    let _turn = SECURE.take_turn();
    let (name, folder) =
        (format!("flume/{}", unique_folder()), format!("/open/{}", unique_folder()));
    let site = secure_site(&name, &folder, "hdfs.proxyUser = alice");
    site.write("in", lines(0..100));
    site.run_to_end().succeeded();
    SECURE.assert_finished_with(&folder, &lines(0..100));
    assert_eq!(owner(&folder), "alice");

    let site = site.and("a.sinks.k.hdfs.proxyUser = bob");
    site.start().wait_for_log("is not allowed to impersonate bob");
}

#[test]
#[ignore = "needs HDFS with Kerberos"]
fn files_in_an_encryption_zone_are_stored_encrypted() {
    let _turn = SECURE.take_turn();
    let folder = format!("/zone/{}", unique_folder());
    let site = secure_site(&unique_folder(), &folder, "");
    let mut flow = Flow::start(&site);
    flow.deliver(7);
    flow.deliver(1000);
    flow.finish(&SECURE, &folder);
    let stored = SECURE.shell(&format!("-cat /.reserved/raw{folder}/*"));
    assert!(stored.len() == lines(0..1007).len() && !stored.is_ascii());
}

#[test]
#[ignore = "needs HDFS with Kerberos"]
fn a_login_that_fails_says_why() {
    let _turn = SECURE.take_turn();
    for (setting, message) in [
        ("hdfs.kerberosKeytab = missing", "cannot read the keytab"),
        ("hdfs.kerberosPrincipal = stranger", "cannot log in as stranger"),
        ("hdfs.kerberosPrincipal =\nhdfs.kerberosKeytab =", "set `hdfs.kerberosPrincipal`"),
    ] {
        secure_site(&unique_folder(), "/open", setting).start().wait_for_log(message);
    }
}
