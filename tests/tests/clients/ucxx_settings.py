"""ucxx gives settings to ucp_config_modify, and parses what ucp_config_print makes of them."""

import os

import pytest
import ucxx


def in_force(options, **keywords):
    ucxx.reset()
    ucxx.init(options, **keywords)
    return ucxx.get_config()


assert in_force({})["TLS"] == "all"
assert in_force({"TLS": "tcp,self"})["TLS"] == "tcp,self"

os.environ["UCX_SEG_SIZE"] = "64K"
assert in_force({})["SEG_SIZE"] == "64K"
assert in_force({"SEG_SIZE": "1M"})["SEG_SIZE"] == "1M"
assert in_force({"SEG_SIZE": "1M"}, env_takes_precedence=True)["SEG_SIZE"] == "64K"

for name in ["SEG_SIZE", "RNDV_THRESH"]:
    with pytest.raises(ucxx.exceptions.UCXInvalidParamError):
        in_force({name: "many"})
print("settings agree")
