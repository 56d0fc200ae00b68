from datetime import timedelta

from olmkit.api import v1
from olmkit.engine.pki import KeyPair
from olmkit.engine.v1.certificates import secret_for


def certificate(*hosts):
    return v1.CERTIFICATE.new("web", "shop", spec={"secretName": "web", "dnsNames": list(hosts)})


def test_a_certificate_is_kept_until_it_is_about_to_end_or_no_longer_fits():
    wanted = certificate("web.shop.svc")
    fresh = secret_for(wanted, None)
    assert secret_for(wanted, fresh) == fresh
    unfit = [
        secret_for(wanted, None, KeyPair.authority("brief", timedelta(hours=23))),
        secret_for(certificate("other.shop.svc"), None),
        fresh | {"data": fresh["data"] | {"ca.crt": secret_for(wanted, None)["data"]["ca.crt"]}},
        fresh | {"data": {"tls.crt": "bm9uZQ=="}},
    ]
    for secret in unfit:
        renewed = secret_for(wanted, secret)
        assert renewed["data"]["tls.crt"] != secret["data"]["tls.crt"]
        assert secret_for(wanted, renewed) == renewed
