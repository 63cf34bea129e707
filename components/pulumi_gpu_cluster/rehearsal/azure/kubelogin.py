"""A fake kubelogin. Run as a script, it answers with the credential that the kubeconfig hands it."""

import json
import os
import sys

CREDENTIAL = "REHEARSAL_CREDENTIAL"
API_VERSION = "client.authentication.k8s.io/v1beta1"

if __name__ == "__main__":
    if "--login" not in sys.argv or {"devicecode", "interactive"} & set(sys.argv):
        sys.exit("kubelogin: this login waits for a person with a browser")
    status = json.loads(os.environ[CREDENTIAL])
    print(json.dumps({"apiVersion": API_VERSION, "kind": "ExecCredential", "status": status}))
