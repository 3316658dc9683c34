"""doctor asks a real API server what each kubeconfig may do."""

from harness import run
from kube_cluster import Cluster


def test_doctor_names_the_rights_that_a_kubeconfig_lacks_until_they_are_given(tmp_path):
    kubeconfig = tmp_path / "kubeconfigs/prod.yaml"
    kubeconfig.parent.mkdir()

    def complaints(*flags):
        said = run("doctor", "--region=GRA11", "--seed-count=1", "--price-refresh=0",
                   f"--kubeconfig-dir={kubeconfig.parent}", *flags).stdout
        assert "the kubeconfigs and their rights" in said or str(kubeconfig) in said, said
        return [line.replace(str(kubeconfig), "prod") for line in said.splitlines() if str(kubeconfig) in line]

    with Cluster(tmp_path / "cluster", admits_provider=False) as cluster:
        kubeconfig.write_text(cluster.admit_provider("provider"))
        assert complaints() == []
        assert complaints("--join-tokens=mint") == [
            "PROBLEM  prod may not create secrets in kube-system, delete secrets in kube-system, "
            "get configmaps in kube-public; apply deploy/rbac/join-tokens.yaml"]

        cluster.admit_provider("join-tokens")
        cluster.kubectl("patch", "clusterrole", "bigfleet-ovh", "--type=json",
                        '--patch=[{"op": "remove", "path": "/rules/2"}]')
        assert complaints("--join-tokens=mint") == [
            "PROBLEM  prod may not create pods/eviction; apply deploy/rbac/provider.yaml"]

        cluster.admit_provider("provider")
        cluster.kubectl("patch", "clusterrole", "bigfleet-ovh", "--type=json",
                        '--patch=[{"op": "remove", "path": "/rules/3"}, {"op": "remove", "path": "/rules/0/verbs/1"}]')
        assert complaints() == ["warning  prod may not watch nodes, list events; apply deploy/rbac/provider.yaml"]
