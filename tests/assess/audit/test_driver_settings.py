import pytest


@pytest.mark.parametrize(
    ("name", "line", "level"),
    [
        ("a.py", "s = SimpleStatement(q, consistency_level=ConsistencyLevel.QUORUM)", "QUORUM"),
        ("a.py", "insert.consistency_level = ConsistencyLevel.ONE", "ONE"),
        ("A.java", "s.setConsistencyLevel(DefaultConsistencyLevel.EACH_QUORUM);", "EACH_QUORUM"),
        ("A.java", "s.setConsistencyLevel(ALL);", "ALL"),
        ("A.java", "s.setConsistencyLevel(ConsistencyLevel.SERIAL);", "SERIAL"),
        ("a.go", "cluster.Consistency = gocql.EachQuorum", "EACH_QUORUM"),
        ("a.js", "o = {consistency: types.consistencies.quorum}", "QUORUM"),
        ("a.cs", "s.SetConsistencyLevel(ConsistencyLevel.Two);", "TWO"),
        ("a.rb", "s.execute(q, consistency: :all)", "ALL"),
        ("a.rs", "q.set_consistency(Consistency::Any);", "ANY"),
        ("a.c", "cass_statement_set_consistency(s, CASS_CONSISTENCY_THREE);", "THREE"),
        ("a.php", "<?php $o = ['consistency' => Cassandra::CONSISTENCY_QUORUM];", "QUORUM"),
        ("a.conf", "basic.request.consistency = QUORUM", "QUORUM"),
        ("a.yml", "consistency-level: ${LEVEL:each-quorum}", "EACH_QUORUM"),
        ("a.properties", "spark.cassandra.output.consistency.level=local_one", "LOCAL_ONE"),
        ("a.xml", '<property name="consistencyLevel" value="QUORUM"/>', "QUORUM"),
        ("a.go", "cluster.Consistency = gocql.LocalOne", "LOCAL_ONE"),
        ("a.py", "session.default_consistency_level = ConsistencyLevel.ONE", "ONE"),
        ("a.py", 'level = os.environ.get("CASSANDRA_CONSISTENCY", "QUORUM")', "QUORUM"),
        ("a.conf", "basic.request.consistency = LOCAL_ONE", "LOCAL_ONE"),
        ("a.js", "new Client({queryOptions: {consistency: types.consistencies.localOne}})", "LOCAL_ONE"),
        ("a.hs", "f = write q (params All ()) -- import Cassandra", "ALL"),
        ("a.ex", "app_env :read_consistency, :app, default: :quorum", "QUORUM"),
        ("A.java", 'config.withString(DefaultDriverOption.REQUEST_CONSISTENCY, "LOCAL_ONE");', "LOCAL_ONE"),
        ("a.py", "p = ExecutionProfile(consistency_level=ONE)\nprofiles = {EXEC_PROFILE_DEFAULT: p}", "ONE"),
        ("a.json", '{"Consistency": "Quorum"}', "QUORUM"),
        ("a.clj", "(alia/execute session q {:consistency :quorum})", "QUORUM"),
        ("a.erl", "f() -> #cql_query{consistency = quorum}.", "QUORUM"),
        ("A.java", "s.setConsistencyLevel(given == null ? ConsistencyLevel.QUORUM : given);", "QUORUM"),
        ("a.py", "level = given if given is not None else ConsistencyLevel.ALL", "ALL"),
    ],
)
def test_refused_levels(audited, name, line, level):
    (finding,) = audited({name: f"\n{line}\n"}).findings
    assert (finding.rule, finding.severity, finding.line) == ("driver-consistency", "blocker", 2)
    assert f" {level} " in finding.message


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", "level = ConsistencyLevel.LOCAL_QUORUM"),
        ("a.py", "read.consistency_level = ConsistencyLevel.LOCAL_ONE"),
        ("a.py", "# level = ConsistencyLevel.QUORUM"),
        ("a.py", "if level == ConsistencyLevel.ALL: pass"),
        ("a.py", "s.serial_consistency_level = ConsistencyLevel.LOCAL_SERIAL"),
        ("a.py", "\n".join(f"x[{name!r}] = ConsistencyLevel.{name}" for name in ("ANY", "ONE", "TWO", "THREE", "ALL"))),
        ("a.go", "switch c {\ncase Any:\n\treturn gocql.Any\n}"),
        ("a.py", "if level in (ConsistencyLevel.ALL, ConsistencyLevel.ANY): pass"),
        ("a.py", "if ConsistencyLevel.ALL == level or level is not ConsistencyLevel.ANY: pass"),
        ("a.yml", "cassandra:\n  port: 1\nconsul:\n  consistency: quorum\ninfluxdb:\n  write_consistency: any"),
        ("a.rs", '"all" => Consistency::All,'),
        ("a.yml", "cassandra:\n  read:\n    consistency: ONE"),
        ("a.yml", "cassandra:\n  port: 1\nkafka:\n  compression: lz4"),
        ("a.go", "cluster := gocql.NewCluster(h)\ncluster.Consistency = gocql.LocalQuorum\ncluster.ProtoVersion = 4"),
        ("a.go", 'cluster.Consistency = gocql.One\ns.Query("SELECT v FROM t WHERE k = ?")'),
        ("a.ts", "function f(consistency: any) {}"),
        ("A.java", "import static com.datastax.driver.core.ConsistencyLevel.QUORUM;"),
        ("A.java", "import org.influxdb.InfluxDB;\nclass A { Object c = ConsistencyLevel.ALL; }"),
        ("a.conf", "// consistency = QUORUM\nserial-consistency = SERIAL"),
    ],
)
def test_levels_that_are_allowed_or_not_chosen(audited, name, text):
    assert audited({name: text}).findings == []


@pytest.mark.parametrize(
    ("name", "text", "rule"),
    [
        ("a.go", "cluster.Compressor = &gocql.SnappyCompressor{}", "driver-protocol"),
        ("a.conf", "datastax-java-driver.advanced.protocol.compression = lz4", "driver-protocol"),
        ("a.yml", "cassandra: {protocol-version: V5}", "driver-protocol"),
        ("a.go", "cluster := gocql.NewCluster(hosts)", "default-consistency"),
        ("a.go", "cluster.Consistency = gocql.One\ninsert.Consistency(gocql.LocalQuorum)", "default-consistency"),
    ],
)
def test_settings_that_may_fail(audited, name, text, rule):
    assert [(each.rule, each.severity, each.line) for each in audited({name: text}).findings] == [(rule, "warning", 1)]


def test_batches_built_through_the_driver_are_said_to_be_unseen(audited):
    result = audited({"a.go": "\nb := session.NewBatch(gocql.LoggedBatch)" * 2})
    (finding,) = result.findings
    assert (finding.rule, finding.line, [place.line for place in finding.also_at]) == ("driver-batch", 2, [3])
    assert "Not seen: the contents of the batches built in 2 places." in result.not_seen
