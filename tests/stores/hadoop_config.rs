//! Hadoop's XML files, as clusters really write them.

use crate::hadoop::SIMPLE;
use crate::servers::{unique_folder, variable, with_hadoop, xml};
use crate::{lines, site};

#[test]
#[ignore = "needs HDFS"]
fn variables_includes_finals_and_blanks_are_read_as_hadoop_reads_them() {
    let _turn = SIMPLE.take_turn();
    let folder = format!("/{}", unique_folder());
    let site = with_hadoop(site(&format!("hdfs.path = {folder}")), &[]);
    let core = xml(&[
        ("hadoop.security.authentication", "SIMPLE"),
        ("dfs.ha.namenodes.main", "unknown, nn1"),
        (" name ", "${env.FLUMIX_NOT_SET:-main}"),
    ]);
    site.write(
        "conf/core-site.xml",
        format!(
            r#"<!DOCTYPE configuration [<!ENTITY more SYSTEM "more.xml">]>
            <configuration xmlns:xi="http://www.w3.org/2001/XInclude">
              {core} &more;
              <xi:include href="parts/address.xml"/>
              <xi:include href="missing.xml"><xi:fallback/></xi:include>
            </configuration>"#
        ),
    );
    site.write(
        "conf/more.xml",
        "<property><name>fs.defaultFS</name><value>\n  hdfs://${name}\n</value><final>true</final></property>",
    );
    let url = variable("HDFS_URL");
    let address = xml(&[("dfs.namenode.rpc-address.main.nn1", url.trim_start_matches("hdfs://"))]);
    site.write("conf/parts/address.xml", format!("<configuration>{address}</configuration>"));
    let ignored = xml(&[("fs.defaultFS", "file:///")]);
    site.write("conf/hdfs-site.xml", format!("<configuration>{ignored}</configuration>"));
    site.write("in", lines(0..10));
    site.run_to_end().succeeded().logged(&format!("hdfs://main{folder}/"));
    SIMPLE.assert_finished_with(&folder, &lines(0..10));
}

#[test]
#[ignore = "needs HDFS"]
fn a_mount_table_needs_no_fallback_and_may_have_other_stores() {
    let _turn = SIMPLE.take_turn();
    let folder = format!("/{}", unique_folder());
    let target = format!("{}{folder}", variable("HDFS_URL"));
    let table = [
        ("fs.viewfs.mounttable.view.link./data/logs", target.as_str()),
        ("fs.viewfs.mounttable.view.link./data", "file:///"),
    ];
    let site = with_hadoop(site("hdfs.path = viewfs://view/data/logs/today"), &table);
    site.write("in", lines(0..10));
    site.run_to_end().succeeded();
    SIMPLE.assert_finished_with(&format!("{folder}/today"), &lines(0..10));

    let site = site.and("a.sinks.k.hdfs.path = viewfs://view/database");
    site.start().wait_for_log("no link in the mount table");
}

#[test]
fn a_configuration_that_cannot_be_read_is_an_error() {
    let include = |file| {
        format!(
            r#"<configuration><include xmlns="http://www.w3.org/2001/XInclude" href="{file}"/></configuration>"#
        )
    };
    let cycle = format!("<configuration>{}</configuration>", xml(&[("a", "${a}")]));
    for (file, content, message) in [
        ("core-cite.xml", String::new(), "has no core-site.xml"),
        ("core-site.xml", "<configuration>".into(), "cannot read"),
        ("core-site.xml", include("missing.xml"), "missing.xml"),
        ("core-site.xml", include("core-site.xml"), "includes itself"),
        ("core-site.xml", cycle, "`a` refers to itself"),
    ] {
        let site = site("hdfs.path = /logs\nhdfs.confDir = conf");
        site.write(&format!("conf/{file}"), content);
        site.start().wait_for_log(message);
    }
}
