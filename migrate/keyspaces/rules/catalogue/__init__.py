"""One file for each rule, found by being here. Each defines RULE and registers its checks with `RULE.on`."""
