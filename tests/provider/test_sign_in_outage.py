import pytest
import requests

from mailgate.config.mailbox import Mailbox
from mailgate.transports.base import Temporary
from mailgate.transports.mailbox import oauth
from tests.rig.provider import Provider


def test_a_503_from_the_sign_in_service_only_delays_a_login(gateway, monkeypatch):
    with Provider("microsoft365") as provider:
        service = provider.oauth
        table = provider.settings(
            token_command=None, oauth_client_id="client", oauth_authority=service.authority
        )
        settings = Mailbox.model_validate(table)
        with oauth._application(settings, gateway.home, None) as application:
            flow = application.initiate_device_flow(oauth.SCOPES)
            application.acquire_token_by_device_flow(flow)
        request = requests.request

        def unavailable(method, *arguments, **options):
            response = request(method, *arguments, **options)
            if method == "POST":
                response.status_code, response._content = 503, b"Service Unavailable"
            return response

        monkeypatch.setattr(requests, "request", unavailable)
        with pytest.raises(Temporary, match="503"):
            oauth.access_token(settings, gateway.home, renew=True)
