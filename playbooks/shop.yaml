# The playbook that `keyspaces-migrate demo` runs, with its own local source and target in place of these two.
source: cassandra://127.0.0.1:9042
target: keyspaces://us-east-1
keyspace: shop

write_units: 12000 # a second, over all tables
mode: freeze # the application does not write to the target until the cut-over
steps: [assess, create, copy, verify]
