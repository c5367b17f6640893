# A Debian VM by OpenTofu's Kubernetes provider. It needs the class and the Network that a first
# `poollet launch` has made; `poollet launch debian/13 --dry-run` prints today's image.
#
#     tofu init
#     tofu apply -var kubeconfig=/var/lib/poollet/kubeconfig -var image=URL \
#         -var "ssh_key=$(cat ~/.ssh/id_ed25519.pub)"

terraform {
  required_providers {
    kubernetes = { source = "hashicorp/kubernetes" }
  }
}

variable "kubeconfig" { default = "~/.kube/config" }
variable "image" { type = string }
variable "ssh_key" { type = string }
variable "class" { default = "1cpu-1gi" }
variable "disk" { default = "10Gi" }

provider "kubernetes" {
  config_path = var.kubeconfig
}

resource "kubernetes_secret_v1" "first_boot" {
  metadata {
    name = "app"
  }
  data = {
    user-data = "#cloud-config\n${yamlencode({ user = { name = "admin" }, ssh_authorized_keys = [var.ssh_key] })}"
  }
}

resource "kubernetes_manifest" "app" {
  manifest = {
    apiVersion = "compute.ironcore.dev/v1alpha1"
    kind       = "Machine"
    metadata = {
      namespace   = "default"
      name        = "app"
      annotations = { "poollet.dev/ssh-user" = "admin" }
    }
    spec = {
      machineClassRef = { name = var.class }
      ignitionRef     = { name = kubernetes_secret_v1.first_boot.metadata[0].name, key = "user-data" }
      volumes         = [{ name = "root", localDisk = { image = var.image, sizeLimit = var.disk } }]
      networkInterfaces = [{
        name = "eth0"
        ephemeral = { networkInterfaceTemplate = { spec = {
          networkRef = { name = "default" }
          ipFamilies = ["IPv4"]
          ips = [{ ephemeral = { prefixTemplate = { spec = {
            ipFamily = "IPv4", prefixLength = 32, parentRef = { name = "default" }
          } } } }]
        } } }
      }]
    }
  }

  # The scheduler chooses the pool, and a migration changes it.
  computed_fields = ["metadata.annotations", "metadata.labels", "spec.machinePoolRef"]

  wait {
    fields = { "status.state" = "Running" }
  }
}
