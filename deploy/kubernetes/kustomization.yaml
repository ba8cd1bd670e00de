apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: latentd
resources: [namespace.yaml, coordinator.yaml, nodes.yaml]
images:
  - name: latentd
    newName: latentd # where you pushed the image
    newTag: latest
